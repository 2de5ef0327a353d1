"""Turns a quantised product's post-ops into stages, in fixed point for as long as they allow."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from npu_ops.designs.gemm.epilogue import Stage, factors, scaling
from npu_ops.designs.gemm.fixed_logistic import MOST_LEVEL, RESULT_POINT, fitted_logistic
from npu_ops.designs.gemm.instructions import float_bits
from npu_ops.hardware.formats import F32, I32, Array
from npu_ops.operators.post_ops import Activation, ElementWise, PostOp, Quantise, Sums
from npu_ops.operators.quantised import BYTES, Quantised, reach, scales, values_of, zero_points

# A fixed-point value has this many bits, which leaves room in int32 to add another.
_BITS = 30
_LONGEST_SHIFT = 59
# Fixed point may be off by 2^-12 of a step before it rounds. Where it would be more, f32 is used.
_LEAST_FRACTION_BITS = 12
_CLAMPS: dict[str, Callable[..., tuple[float, float]]] = {
    "identity": lambda: (-math.inf, math.inf),
    "relu": lambda: (0, math.inf),
    "bounded_relu": lambda high: (0, high),
    "clip": lambda low, high: (low, high),
}


class Requantiser:
    """The running result is f32, or else integers within `bound` that each stand for `unit`.

    Both are one number, or one for each channel. `as_row` makes an operand of such a vector.
    """

    def __init__(
        self, sums: Sums, unit: Array, bound: Array, as_row: Callable[[Array], Array]
    ) -> None:
        self._sums, self._as_row, self._bound = sums, as_row, bound
        self._unit: Array | None = unit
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
        for number, step in enumerate(steps, start=1):
            if isinstance(step, Quantise):
                self._quantise(step, is_last=number == len(steps) and self._sums.out_dtype != F32)
            elif isinstance(step, ElementWise):
                self._combine(step, is_rounded=any(type(s) is Quantise for s in steps[number:]))
            elif step.name in _CLAMPS and self._unit is not None:
                self._clamps.append(step)
            elif not (step.name == "logistic" and self._fitted_logistic(steps[number:])):
                self.to_float()
                self._activate(step)
        if self._sums.out_dtype == F32:
            self.to_float()

    def to_float(self) -> None:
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

    def _fitted_logistic(self, later: Sequence[PostOp]) -> bool:
        """Apply it in fixed point, if it reads 8 bits and is rounded straight away."""
        if self._unit is None or self._unit.size > 1 or self._clamps:
            return False
        if np.max(self._bound) > MOST_LEVEL or not (later and isinstance(later[0], Quantise)):
            return False
        tolerance = later[0].scale * 2.0**-_LEAST_FRACTION_BITS
        constants = fitted_logistic(self._unit.item(), math.ceil(np.max(self._bound)), tolerance)
        if constants:
            self.add("fixed_logistic", *constants)
            self._unit, self._bound = np.array([2.0**-RESULT_POINT]), np.array(2 << RESULT_POINT)
        return bool(constants)

    def _quantise(self, step: Quantise, is_last: bool) -> None:
        scale, zero_point, limits = step.scale, step.zero_point, np.iinfo(step.dtype)
        multiplier = None if self._unit is None else self._multiplier(self._unit / scale)
        if multiplier is None:
            self.to_float()
            self.stages += scaling(1 / scale)
            self.add("to_integer")
        ends = np.array([limits.min, limits.max]) - zero_point
        reals = np.array([-math.inf, math.inf], F32)
        for each in self._clamps:
            reals = reals.clip(*_CLAMPS[each.name](*each.parameters))
        with np.errstate(over="ignore"):
            levels = np.rint(reals / np.float32(scale)).clip(*ends)
        row, factor, shift = multiplier or (None, 1, 0)
        if not is_last or (levels != ends).any():
            if multiplier:
                self.add("rescale", factor, shift, 0, operand=row)
            self.add("clamp", *map(int, levels))
            row, factor, shift = None, 1, 0
        if is_last:
            self.add("narrow", factor, shift, zero_point, operand=row)
        self._unit, self._bound, self._clamps = np.array([scale]), np.abs(ends).max(), []

    def _combine(self, step: ElementWise, is_rounded: bool) -> None:
        sums, name, position = self._sums, f"the operand of {step.name}", int(step.position)
        if not isinstance(step.operand, Quantised):
            self.to_float()
            operand = sums._replace(dtype=F32).operand(name, step.operand)
            return self.add(step.name, operand=operand, position=position)
        values = values_of(sums.operator, name, step.operand, BYTES)
        values = sums._replace(dtype=values.dtype).operand(name, values)
        scale = scales(sums.operator, name, step.operand.scale).item()
        zero = zero_points(sums.operator, name, step.operand.zero_point, values.dtype).item()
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
        shift = min(
            _BITS + 1 - math.frexp(np.abs(ratio).max() * (1 + 2.0**-_BITS))[1], _LONGEST_SHIFT
        )
        if shift < 0 or np.max(self._bound * np.abs(ratio)) > 2**_BITS:
            return None
        fixed = np.rint(ratio * 2.0**shift)
        error = np.max(self._bound * np.abs(fixed / 2.0**shift - ratio))
        if error > 2.0 ** (slack_bits - _LEAST_FRACTION_BITS):
            return None
        if fixed.size == 1:
            return None, int(fixed.item()), shift
        return self._as_row(fixed.astype(I32)), 0, shift
