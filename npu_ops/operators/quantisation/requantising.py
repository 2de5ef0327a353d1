"""Turns a quantised product's post-ops into stages, in fixed point for as long as they allow."""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from npu_ops.designs.gemm.commands.element_wise import Rounding, Term
from npu_ops.designs.gemm.epilogue.formulas import CLAMPS, activated
from npu_ops.designs.gemm.epilogue.instructions import LONGEST_SHIFT, float_bits
from npu_ops.designs.gemm.epilogue.stages import Stage, factors, scaling
from npu_ops.hardware.formats import F32, I32, U8, Array
from npu_ops.operators.post_ops import Activation, ElementWise, Lookup, PostOp, Quantise, Sums
from npu_ops.operators.quantisation.tensors import (
    BYTES,
    Quantised,
    as_signed,
    reach,
    scales,
    values_of,
    zero_points,
)

# A fixed-point value has this many bits, which leaves room in int32 to add another.
_BITS = 30
# Fixed point may be off by 2^-12 of a step before it rounds. Where it would be more, f32 is used.
_LEAST_FRACTION_BITS = 12
# A NaN becomes the lowest code, as in ONNX Runtime.
_BELOW_ALL_CODES = -1024


class Requantiser:
    """The running result is 8-bit codes, or f32, or integers within `bound` that stand for `unit`.

    Those two are one number, or one for each channel. `as_row` makes an operand of such a vector.
    """

    def __init__(
        self, sums: Sums, unit: Array, bound: Array, as_row: Callable[[Array], Array]
    ) -> None:
        self._sums, self._as_row, self._bound = sums, as_row, bound
        self._unit: Array | None = unit
        self.codes: Quantise | None = None
        # Clamps commute with rounding, so they wait for the next `quantise`.
        self._clamps: list[Activation] = []
        self.stages: list[Stage] = []
        self.operands: list[Array] = []

    def add(
        self, name: str, *constants: int, operand: Array | None = None, position: int = 0
    ) -> None:
        index = None if operand is None else len(self.operands)
        self.stages.append(Stage(name, constants, index, position))
        self.operands += [] if operand is None else [operand]

    def finish(self, steps: Sequence[PostOp]) -> None:
        while steps:
            steps = steps[self._on_codes(steps) or self._on_values(steps) :]
        if self._sums.out_dtype == F32:
            self.to_float()

    def _on_codes(self, steps: Sequence[PostOp]) -> int:
        """From codes straight to codes, where the first steps allow. Returns how many did."""
        codes, first = self.codes, steps[0]
        if isinstance(first, Lookup):
            assert codes
            self.add("look_up", *first.table)
            self.codes = first
            return 1
        combines = first if isinstance(first, ElementWise) else None
        count = bool(combines)
        between = [*takewhile(lambda step: isinstance(step, Activation), steps[count:])]
        activations = [step for step in between if isinstance(step, Activation)]
        result = next(iter(steps[count + len(between) :]), None)
        if not codes or type(result) is not Quantise:
            return 0
        only_clamps = all(step.name in CLAMPS for step in activations)
        if not (only_clamps and self._recoded(codes, combines, activations, result)):
            if combines:
                return 0
            self.add("look_up", *_table(codes, activations, result))
        self.codes = result
        return count + len(between) + 1

    def _recoded(
        self, codes: Quantise, step: ElementWise | None, clamps: list[Activation], result: Quantise
    ) -> bool:
        """Rescale the codes, and add or subtract a quantised operand, if that is precise enough."""
        values, other, signs = None, codes, [1, 0]
        if step:
            if step.name not in ("add", "sub") or not isinstance(step.operand, Quantised):
                return False
            values, other = self._operand(step, step.operand)
            signs = [1, 1] if step.name == "add" else [-1, 1] if step.position else [1, -1]
        ratios = np.array([codes.scale, other.scale]) * signs / result.scale
        shift, levels = _shift_for(ratios), _levels(clamps, result)
        if shift < _LEAST_FRACTION_BITS + 8:
            return False
        is_same = (codes.scale, codes.zero_point, codes.dtype) == (
            result.scale,
            result.zero_point,
            result.dtype,
        )
        if step or not is_same or levels != _levels([], result):
            first, second = (
                Term(
                    -128 * (each.dtype == U8),
                    as_signed(each.dtype, each.zero_point),
                    round(math.ldexp(ratio, shift)),
                )
                for each, ratio in zip((codes, other), ratios, strict=True)
            )
            self.add(
                "recode",
                *first,
                *second,
                *Rounding(shift, *levels, result.zero_point),
                operand=values,
            )
        return True

    def _on_values(self, steps: Sequence[PostOp]) -> int:
        self._decode()
        step = steps[0]
        if isinstance(step, Quantise):
            self._quantise(step)
        elif isinstance(step, ElementWise):
            self._combine(step, is_rounded=any(type(later) is Quantise for later in steps))
        elif step.name in CLAMPS and self._unit is not None:
            self._clamps.append(step)
        else:
            self.to_float()
            self._activate(step)
        return 1

    def _decode(self) -> None:
        if codes := self.codes:
            self.add("decode", codes.dtype == U8)
            self.stages += [Stage("subtract", (codes.zero_point,))] * bool(codes.zero_point)
            self._unit, self._bound = np.array([codes.scale]), reach(codes.dtype, codes.zero_point)
            self.codes = None

    def to_float(self) -> None:
        self._decode()
        if self._unit is None:
            return
        with np.errstate(over="ignore"):
            unit, self._unit = self._unit.astype(F32), None
        if not np.isfinite(unit).all():
            raise ValueError(f"{self._sums.operator}: the scales' product is too large for float32")
        self.add("to_float")
        if unit.size == 1:
            self.stages += scaling(unit.item())
        else:
            self.add("mul", operand=self._as_row(unit))
        while self._clamps:
            self._activate(self._clamps.pop(0))

    def _activate(self, step: Activation) -> None:
        if step.name != "identity":
            self.add(step.name, *map(float_bits, step.parameters))

    def _quantise(self, step: Quantise) -> None:
        multiplier = None if self._unit is None else self._multiplier(self._unit / step.scale)
        if multiplier is None:
            self.to_float()
            self.stages += scaling(1 / step.scale)
            self.add("to_integer", _BELOW_ALL_CODES)
        row, factor, shift = multiplier or (None, 1, 0)
        rounding = Rounding(shift, *_levels(self._clamps, step), step.zero_point)
        # Before its offset is taken off, a sum is within the bound too.
        self.add("requantise", factor, bool(np.max(self._bound) < 2**_BITS), *rounding, operand=row)
        self.codes, self._clamps = step, []

    def _operand(self, step: ElementWise, given: Quantised) -> tuple[Array, Quantise]:
        sums, name = self._sums, f"the operand of {step.name}"
        values = values_of(sums.operator, name, given, BYTES)
        values = sums._replace(dtype=values.dtype).operand(name, values)
        scale = scales(sums.operator, name, given.scale).item()
        zero = zero_points(sums.operator, name, given.zero_point, values.dtype).item()
        return values, Quantise(scale, zero, values.dtype)

    def _combine(self, step: ElementWise, is_rounded: bool) -> None:
        sums, name, position = self._sums, f"the operand of {step.name}", int(step.position)
        if not isinstance(step.operand, Quantised):
            self.to_float()
            operand = sums._replace(dtype=F32).operand(name, step.operand)
            return self.add(step.name, operand=operand, position=position)
        values, codes = self._operand(step, step.operand)
        scale, zero = codes.scale, codes.zero_point
        bound = self._bound * reach(values.dtype, zero)
        is_exact = self._unit is not None and not self._clamps and np.max(bound) < 2**_BITS
        if step.name == "mul" and is_rounded and is_exact:
            assert self._unit is not None
            self.add("multiply", zero, operand=values)
            self._unit, self._bound = self._unit * scale, bound
        elif not (step.name == "add" and is_rounded and self._added(values, scale, zero)):
            self.to_float()
            self.add("centre", zero, operand=values)
            self.stages.append(Stage(step.name, factors(scale), len(self.operands) - 1, position))

    def _added(self, values: Array, scale: float, zero_point: int) -> bool:
        """Add them in fixed point if that is precise enough, counting fractions of their scale."""
        if self._unit is None or self._clamps:
            return False
        steps = np.max(self._bound * np.abs(self._unit)) / scale + reach(values.dtype, zero_point)
        point = _BITS - math.ceil(math.log2(steps + 1))
        if point < _LEAST_FRACTION_BITS:
            return False
        multiplier = self._multiplier(self._unit / scale * 2**point, slack_bits=point)
        if multiplier is None:
            return False
        row, factor, shift = multiplier
        self.add("rescale", factor, shift, -zero_point << point, operand=row)
        self.add("add_multiple", 1 << point, operand=values)
        self._unit, self._bound = np.array([scale / 2**point]), steps * 2**point
        return True

    def _multiplier(
        self, ratio: Array, slack_bits: int = 0
    ) -> tuple[Array | None, int, int] | None:
        """A row or else one factor, and the shift that all channels share. None if too coarse."""
        shift = _shift_for(ratio)
        if shift < 0 or np.max(self._bound * np.abs(ratio)) > 2**_BITS:
            return None
        fixed = np.rint(ratio * 2.0**shift)
        error = np.max(self._bound * np.abs(fixed / 2.0**shift - ratio))
        if error > 2.0 ** (slack_bits - _LEAST_FRACTION_BITS):
            return None
        if fixed.size == 1:
            return None, int(fixed.item()), shift
        return self._as_row(fixed.astype(I32)), 0, shift


def _shift_for(ratios: Array) -> int:
    """The longest with which each still fits int32."""
    largest = np.abs(ratios).max() * (1 + 2.0**-_BITS)
    return min(_BITS + 1 - math.frexp(largest)[1], LONGEST_SHIFT)


def _steps_from_zero(reals: Array, result: Quantise) -> Array:
    """QuantizeLinear, less the zero point. As in ONNX Runtime, NaN gives the lowest."""
    limits = np.iinfo(result.dtype)
    with np.errstate(all="ignore"):
        steps = np.rint(reals.astype(F32) / np.float32(result.scale))
    bounded: Array = np.fmin(
        np.fmax(steps, limits.min - result.zero_point), limits.max - result.zero_point
    )
    return bounded.astype(int)


def _levels(clamps: Sequence[Activation], result: Quantise) -> tuple[int, int]:
    low, high = _steps_from_zero(_through(clamps, np.array([-math.inf, math.inf])), result).tolist()
    return low, high


def _table(codes: Quantise, activations: Sequence[Activation], result: Quantise) -> bytes:
    every = np.arange(256, dtype=U8).view(codes.dtype).astype(F32)
    with np.errstate(over="ignore"):
        reals = (every - codes.zero_point) * np.float32(codes.scale)
    entries = _steps_from_zero(_through(activations, reals), result) + result.zero_point
    return entries.astype(U8).tobytes()


def _through(activations: Sequence[Activation], reals: Array) -> Array:
    """Each step rounds to f32."""
    with np.errstate(all="ignore"):
        for step in activations:
            parameters = np.array(step.parameters, F32).tolist()
            reals = activated(step.name, reals.astype(np.float64), *parameters).astype(F32)
    return reals
