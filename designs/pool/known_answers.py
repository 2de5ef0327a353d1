"""Small runs of each program on every lane, with results that NumPy works out."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_ops.designs.pool import reductions
from npu_ops.designs.pool.plan import plan_pool
from npu_ops.designs.pool.reductions import Reduction
from npu_ops.designs.pool.spec import Axis, Pool
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, Array, DType
from npu_ops.toolchain.program import KnownAnswer

_PLANES, _SIDE = 96, 61
# The dtype, and the side of a window, that lead to each program.
_CALLS = {
    reductions.MAX8: (I8, 3),
    reductions.MAX16: (F16, 3),
    reductions.MAX32: (F32, 3),
    reductions.ARGMAX: (BF16, 3),
    reductions.FLOAT_SUM: (F16, 3),
    reductions.SUM16: (I8, 3),
    reductions.SUM32: (I8, 9),
}
_STRIDE = 3


def known_answers(reduction: Reduction, chip: Chip) -> list[KnownAnswer]:
    if reduction == reductions.SUM64:
        return [_huge_divisor(chip)]
    if reduction == reductions.SQUARE_SUM:
        return [_hypotenuses(chip)]
    dtype, taps = _CALLS[reduction]
    is_max = reduction in (*reductions.MAX_BY_ITEM_BYTES.values(), reductions.ARGMAX)
    axis = Axis(_SIDE, taps=taps, stride=_STRIDE).with_outputs(ceil_mode=False)
    pool = Pool("self-test", "max" if is_max else "avg", dtype, dtype, _PLANES, 1, axis, axis)
    image = np.random.default_rng(0).integers(-128, 128, (_PLANES, _SIDE, _SIDE))
    windows = sliding_window_view(image, (taps, taps), (1, 2))[:, ::_STRIDE, ::_STRIDE]
    if not is_max:
        mean = windows.mean((-2, -1))
        return [_answer(pool, chip, image, [np.rint(mean) if dtype == I8 else mean])]

    expected = [windows.max((-2, -1))]
    if reduction == reductions.ARGMAX:
        down, across = np.divmod(windows.reshape(*windows.shape[:3], -1).argmax(-1), taps)
        starts = _STRIDE * np.arange(axis.outputs)
        expected.append((starts[:, None] + down) * _SIDE + starts + across)
    return [_answer(pool._replace(return_indices=len(expected) > 1), chip, image, expected)]


def _hypotenuses(chip: Chip) -> KnownAnswer:
    """Their roots are exact."""
    sizes = np.random.default_rng(0).integers(0, 256, (_PLANES, _SIDE, _SIDE))
    image = np.kron(sizes, [3, -4])
    pairs = Axis(2 * _SIDE, _SIDE, taps=2, stride=2)
    pool = Pool("self-test", "l2", F16, F16, _PLANES, 1, Axis(_SIDE, _SIDE), pairs)
    return _answer(pool, chip, image, [5 * sizes])


def _huge_divisor(chip: Chip) -> KnownAnswer:
    """Padding makes the window large, while the input stays small."""
    planes, side, taps = 16, 256, 2049
    axis = Axis(side, taps=taps, after=taps - side)
    image = np.random.default_rng(0).integers(0, 64, (planes, side, side))
    image += np.arange(planes)[:, None, None] * 12 - 128
    expected = np.rint(image.sum((1, 2)) / taps**2)
    return _answer(Pool("self-test", "avg", I8, I8, planes, 1, axis, axis), chip, image, [expected])


def _answer(pool: Pool, chip: Chip, image: Array, expected: list[Array]) -> KnownAnswer:
    (schedule,) = plan_pool(pool, chip).plan.schedules
    dtypes: list[DType] = [pool.out_dtype, np.dtype(np.int64)]
    wanted = [result.astype(dtype) for result, dtype in zip(expected, dtypes, strict=False)]
    return KnownAnswer(
        schedule,
        [image.astype(pool.dtype), *map(np.zeros_like, wanted)],
        lambda operands: all(map(np.array_equal, operands[1:], wanted)),
    )
