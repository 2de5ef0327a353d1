"""Large windows that overlap, in a number of stages that grows with the logarithm of their size.

A window of a * b taps is one of a taps, and then one of b taps that are a apart. The padded image
lies in scratch as one flat array, so taps that are n apart are simply the rows of its view as
[-1, n]. Windows that straddle two rows or planes are computed too, and never picked.
"""

import math
from itertools import count

from npu_ops.designs.pool.cuts import Stage
from npu_ops.designs.pool.divisors import Divisors
from npu_ops.designs.pool.spec import Axis
from npu_ops.designs.pool.stages import Step, first_step, later_step
from npu_ops.hardware.sizes import ceildiv

# A tile holds this many rows of a strip, and so one stage reads them once.
_MOST_TAPS = 32
# Two arrays are added in rows of this many elements.
_MERGED_ROW = 1024
# A core applies the columns' window itself unless that costs this many times as much as a copy.
_MOST_WASTE = 6


def levelled_steps(stage: Stage, lanes: int) -> list[Step]:
    """The stage's working values must be whole words, which lets a view start anywhere."""
    rows, columns = stage.rows, stage.columns
    padded = first_step(_undivided(stage, _every_position(rows), _every_position(columns)), lanes)
    across = first_step(_undivided(stage, _every_position(rows), columns), lanes)
    is_across = across.target_pieces == 1 and across.cost_bytes <= _MOST_WASTE * padded.cost_bytes
    first = across if is_across else padded
    width = first.stage.columns.outputs
    pitch = width * stage.channels
    passes = [(rows.taps, rows.dilation * pitch)]
    if not is_across:
        passes.insert(0, (columns.taps, columns.dilation * stage.channels))

    flat = _Flat(first, lanes, slack=max(apart * ceildiv(taps, 4) for taps, apart in passes))
    place, wanted = 0, first.target_end
    for taps, apart in passes:
        wanted -= (taps - 1) * apart
        place = flat.window(place, wanted, taps, apart)
    picks = stage._replace(
        rows=Axis(rows.extent, rows.outputs, stride=rows.stride),
        columns=Axis(width, columns.outputs, stride=1 if is_across else columns.stride),
    )
    return [*flat.steps, later_step(picks, pitch, lanes, place)]


def _every_position(axis: Axis) -> Axis:
    return Axis(axis.size, axis.extent, before=axis.before)


def _undivided(stage: Stage, rows: Axis, columns: Axis) -> Stage:
    return stage._replace(rows=rows, columns=columns, divisors=Divisors.none(rows, columns))


class _Flat:
    """Arrays in scratch, each known by where it starts. Reading one frees its slot."""

    def __init__(self, first: Step, lanes: int, slack: int) -> None:
        self.steps, self._lanes = [first], lanes
        # A view's last row runs past the end of its array.
        self._slot = first.target_end + max(slack, _MERGED_ROW)
        self._taken = {0}

    def window(self, source: int, wanted: int, taps: int, apart: int) -> int:
        """The first `wanted` windows at stride 1."""
        if taps == 1:
            return source
        if taps <= _MOST_TAPS:
            result = self._rows(source, wanted, taps, apart, self._take())
            self._free(source)
            return result
        group = _group_size(taps)
        groups, rest = divmod(taps, group)
        if rest and self.steps[0].stage.reduction.selects:
            shorter = self.window(source, wanted + rest * apart, taps - rest, apart)
            return self.window(shorter, wanted, 2, rest * apart)
        last_group = (groups - 1) * group * apart
        if rest:
            pair, rest_start = self._take(2), source + last_group + group * apart
            if rest > 1:
                rest_start = self._rows(rest_start, wanted, rest, apart, self._take())
            self._interleave(rest_start, wanted, pair + _MERGED_ROW)
            if rest > 1:
                self._free(rest_start)
        grouped = self.window(source, wanted + last_group, group, apart)
        result = self.window(grouped, wanted, groups, group * apart)
        if rest:
            self._interleave(result, wanted, pair)
            self._rows(pair, wanted, 2, _MERGED_ROW, result, stride=2)
            self._free(pair, 2)
        return result

    def _rows(
        self, source: int, wanted: int, taps: int, width: int, target: int, stride: int = 1
    ) -> int:
        rows = Axis(0, ceildiv(wanted, width), taps, stride)
        self.steps.append(self._step(source, rows, width, False)._replace(target=target))
        return target

    def _interleave(self, source: int, wanted: int, target: int) -> None:
        """Copy an array to every other row of a pair."""
        step = self._step(source, Axis(0, ceildiv(wanted, _MERGED_ROW)), _MERGED_ROW, True)
        self.steps.append(step._replace(target=target, target_pieces=2))

    def _step(self, source: int, rows: Axis, width: int, interleaves: bool) -> Step:
        stage = _undivided(self.steps[0].stage, rows._replace(size=rows.extent), Axis(width, width))
        stage = stage._replace(planes=1, channels=1, interleaves=interleaves)
        return later_step(stage, width, self._lanes, source)

    def _take(self, slots: int = 1) -> int:
        first = next(n for n in count() if self._taken.isdisjoint(range(n, n + slots)))
        self._taken.update(range(first, first + slots))
        return first * self._slot

    def _free(self, place: int, slots: int = 1) -> None:
        self._taken.difference_update(range(place // self._slot, place // self._slot + slots))


def _group_size(taps: int) -> int:
    """Near the root of the taps, and if possible leaving none over, or else one."""
    best = min(_MOST_TAPS, math.isqrt(taps))
    sizes = range(4, min(_MOST_TAPS, taps // 4) + 1)
    return min(sizes, key=lambda size: (min(taps % size, 2), abs(size - best)))
