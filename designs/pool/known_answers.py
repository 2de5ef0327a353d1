"""Small runs of each program on every lane, with results that NumPy works out."""

import numpy as np

from npu_ops.designs.axis import Axis
from npu_ops.designs.pool import reductions
from npu_ops.designs.pool.divisors import ONES, tap_counts
from npu_ops.designs.pool.plan import plan_level
from npu_ops.designs.pool.reductions import ARGMAX, MAXIMA, SQUARE_SUM, Reduction
from npu_ops.designs.pool.strips import Level
from npu_ops.designs.pool.tiling import choose_tiling
from npu_ops.designs.pool.variants import Kernel
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import F16, F32, I8, Array
from npu_ops.hardware.views import View
from npu_ops.runtime.plan import Choice
from npu_ops.toolchain.program import KnownAnswer

_PLANES, _OUTPUTS, _TAPS = 96, 21, 3
_AXIS = Axis(_OUTPUTS * _TAPS, _OUTPUTS, _TAPS, _TAPS)
_DTYPES = {reductions.MAX32: F32} | dict.fromkeys([reductions.MAX8, *reductions.INTEGER_SUMS], I8)


def known_answers(reduction: Reduction, chip: Chip) -> list[KnownAnswer]:
    dtype, rng = _DTYPES.get(reduction, F16), np.random.default_rng(0)
    windows = rng.integers(-128, 128, (_PLANES, _OUTPUTS, _OUTPUTS, _TAPS * _TAPS))
    if reduction == SQUARE_SUM:
        # Values of one size have an exact root of their mean square.
        windows = np.where(windows < 0, -1, 1) * windows[..., :1]
        results = [abs(windows[..., 0]).astype(dtype)]
    elif reduction in MAXIMA:
        results = [windows.max(-1).astype(dtype)]
    else:
        results = [(np.rint(windows.mean(-1)) if dtype == I8 else windows.mean(-1)).astype(dtype)]
    if reduction == ARGMAX:
        (down, across), starts = np.divmod(windows.argmax(-1), _TAPS), _TAPS * np.arange(_OUTPUTS)
        results.append((starts[:, None] + down) * _AXIS.size + starts + across)
    image = windows.reshape(*windows.shape[:3], _TAPS, _TAPS).swapaxes(2, 3).astype(dtype, "C")
    image = image.reshape(_PLANES, _AXIS.size, _AXIS.size)
    return [_answer(reduction, chip, image, result) for result in results]


def _answer(reduction: Reduction, chip: Chip, image: Array, result: Array) -> KnownAnswer:
    source, target = (View.contiguous(0, (*x.shape, 1), x.dtype) for x in (image, result))
    taps = ONES if reduction in MAXIMA else tap_counts(_AXIS, True)
    kernel = Kernel.FUSED if reduction.fields == 1 else Kernel.SEPARABLE
    level = Level(reduction, image.dtype, kernel, source, target, _AXIS, _AXIS, taps, taps)
    tiling = choose_tiling(level, chip)
    assert tiling
    (schedule,) = plan_level(tiling, chip, Choice("self-test", {}), (0, 0)).schedules
    operands = [image, np.zeros_like(result)]
    return KnownAnswer(schedule, operands, lambda after: np.array_equal(after[1], result))
