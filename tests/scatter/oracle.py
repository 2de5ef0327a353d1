"""NumPy's answer to a scatter, and inputs that are hard to get right."""

import ml_dtypes
import numpy as np

from npu_ops.hardware.formats import BF16, F32

UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "fmax": np.fmax,
    "fmin": np.fmin,
}
REDUCTIONS = ("update", *UFUNCS)


def is_float(dtype):
    return np.dtype(dtype).kind not in "iu"


def expected(data, indices, updates, reduction="update", mode="raise"):
    indices = np.asarray(indices)
    count, axes = int(np.prod(indices.shape[:-1])), indices.shape[-1]
    tuples = indices.reshape(count, axes).astype(np.int64)
    updates = np.reshape(updates, (count, *data.shape[axes:]))
    if mode == "drop":
        inside = ((tuples >= 0) & (tuples < np.array(data.shape[:axes]))).all(axis=1)
        tuples, updates = tuples[inside], updates[inside]
    # The added axis gives a tuple of no numbers something to address.
    result = np.array(data)[None]
    where = (np.zeros(len(tuples), int), *tuples.T)
    if reduction == "update":
        for *place, update in zip(*where, updates, strict=True):
            result[tuple(place)] = update
    else:
        with np.errstate(all="ignore"):
            UFUNCS[reduction].at(result, where, updates)
    return result[0, ...]


def assert_same(result, wanted, reduction="update"):
    """Bit for bit, but for a NaN's payload and for which zero a maximum or minimum picks."""
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    bits = f"u{wanted.itemsize}"
    same = result.view(bits) == wanted.view(bits)
    if is_float(wanted.dtype) and reduction != "update":
        with np.errstate(invalid="ignore"):
            same |= np.isnan(result) & np.isnan(wanted)
            if reduction.endswith(("max", "min")):
                same |= (result == 0) & (wanted == 0)
    assert same.all(), f"at {np.argwhere(~same)[:5]}: {result[~same][:5]}, {wanted[~same][:5]}"


def assert_same_but_flushed(result, wanted, reduction):
    """As `assert_same`, but a subnormal f32 or bf16 sum or product may be zero.

    So may a product that is subnormal until it is rounded.
    """
    if wanted.dtype in (F32, BF16) and reduction in ("add", "sub", "mul"):
        with np.errstate(invalid="ignore"):
            below = np.less_equal if reduction == "mul" else np.less
            flushed = (result == 0) & below(np.abs(wanted), np.finfo(F32).smallest_normal)
        wanted = np.where(flushed & (wanted != 0), result, wanted)
    assert_same(result, wanted, reduction)


def random_values(rng, shape, dtype):
    """Integers of every size, or floats near 1, whose sums and products stay normal."""
    if is_float(dtype):
        return np.asarray(rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def extremes(dtype):
    if is_float(dtype):
        return np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
    limits = np.iinfo(dtype)
    middle = limits.max // 2
    return np.array([0, 1, limits.min, limits.max, limits.max - 1, middle, middle + 1], dtype)


def range_ends(dtype):
    """The largest and least floats, the least normal one and its neighbour."""
    limits = ml_dtypes.finfo(dtype)
    least, normal = float(limits.smallest_subnormal), float(limits.smallest_normal)
    sizes = np.array([least, normal - least, normal, float(limits.max), 0.5, 2])
    return np.concatenate((sizes, -sizes)).astype(dtype)


def with_extremes(rng, shape, dtype):
    return np.where(
        rng.random(shape) < 0.15,
        rng.choice(extremes(dtype), shape),
        random_values(rng, shape, dtype),
    ).astype(dtype)
