"""Pooling in NumPy, tap by tap and in 64 bits, and a check of npu-ops against it."""

import itertools

import ml_dtypes
import numpy as np

import npu_ops as npu

DTYPES = [np.dtype(t) for t in (np.float32, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8)]
F32, F16, BF16, I8, U8 = DTYPES


def pair(value):
    return (value, value) if np.isscalar(value) else tuple(value)


def random_image(shape, dtype, seed=0):
    """Floats in [-1, 1], or any byte."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).itemsize == 1:
        return rng.integers(0, 256, shape, np.uint8).view(dtype)
    return (2 * rng.random(shape, np.float32) - 1).astype(dtype)


def tap_positions(size, taps, stride, dilation, before, after, ceil_mode):
    """[outputs, taps], from the image's first element."""
    end = size + after - dilation * (taps - 1)
    starts = list(range(-before, end + (stride - 1 if ceil_mode else 0), stride))
    if ceil_mode and starts[-1] >= size:
        starts.pop()
    return np.array(starts)[:, None] + dilation * np.arange(taps)


def _reduce(x, positions, ufunc, identity, axis):
    """Along the last axis or the one before. Outside the image lies the identity."""
    x = np.moveaxis(x, axis, 0)
    result = np.full((len(positions), *x.shape[1:]), identity, x.dtype)
    inside = (positions >= 0) & (positions < len(x))
    if len(positions) < positions.shape[1]:
        for output, (taps, valid) in enumerate(zip(positions, inside, strict=True)):
            result[output] = ufunc.reduce(x[taps[valid]], initial=identity)
    else:
        for tap, valid in zip(positions.T, inside.T, strict=True):
            result[valid] = ufunc(result[valid], x[tap[valid]])
    return np.moveaxis(result, 0, axis)


def _indices(x, rows, columns):
    height, width = x.shape[-2:]
    best = np.full((*x.shape[:-2], len(rows), len(columns)), -np.inf)
    indices = np.full(best.shape, -1)
    for row, column in itertools.product(rows.T[:, :, None], columns.T):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        tap = x[..., row.clip(0, height - 1), column.clip(0, width - 1)]
        wins = inside & ((tap > best) | np.isnan(tap) | (indices < 0))
        best, indices = np.where(wins, tap, best), np.where(wins, row * width + column, indices)
    return indices


def pool(kind, x, kernel_size, stride=None, padding=0, dilation=1, **options):
    """For NCHW. Returns unrounded values, and indices or None."""
    padding = pair(padding) * (4 // len(pair(padding)))
    settings = pair(kernel_size), pair(stride or kernel_size), pair(dilation)
    axes = list(zip(x.shape[-2:], *settings, padding[:2], padding[2:], strict=True))
    rows, columns = (tap_positions(*axis, options.get("ceil_mode")) for axis in axes)

    def windows(values, ufunc, identity):
        return _reduce(_reduce(values, rows, ufunc, identity, -2), columns, ufunc, identity, -1)

    if kind == "max":
        least = np.iinfo(x.dtype).min if x.dtype.itemsize == 1 else -np.inf
        x = x.astype(np.float32)
        indices = _indices(x, rows, columns) if options.get("return_indices") else None
        return windows(x, np.maximum, least), indices
    x = x.astype(np.float64)
    sums = windows(x if kind == "avg" else x * x, np.add, 0)
    counts = []
    for positions, (size, *_, before, after) in zip((rows, columns), axes, strict=True):
        low, high = (-before, size + after) if options.get("count_include_pad", True) else (0, size)
        counts.append(((positions >= low) & (positions < high)).sum(1))
    means = sums if kind == "l2" else sums / np.outer(*counts)
    return (means if kind == "avg" else np.sqrt(means)), None


def assert_matches(kind, actual, exact):
    """Maxima and integers are exact. Other results are within 2 ULP + 2e-6."""
    assert actual.shape == exact.shape
    values = actual.astype(exact.dtype)
    if kind == "max" or actual.dtype.itemsize == 1:
        expected = exact if kind == "max" else np.rint(exact)
        if not np.array_equal(values, expected):
            np.testing.assert_array_equal(values, expected)
        return
    ulp = float(ml_dtypes.finfo(actual.dtype).eps)
    if not (np.abs(values - exact) <= 2e-6 + 2 * ulp * np.abs(exact)).all():
        rounded = exact.astype(actual.dtype).astype(np.float64)
        np.testing.assert_allclose(values, rounded, rtol=2 * ulp, atol=2e-6)


def run(kind, x, *window, layout="NCHW", **options):
    """Pool an NCHW array in either layout. Returns a list of results, in NCHW."""
    if layout == "NHWC":
        x = np.moveaxis(x, -3, -1)
    function = getattr(npu, f"{kind}_pool2d" if window else f"global_{kind}_pool2d")
    result = function(x, *window, layout=layout, **options)
    results = result if isinstance(result, tuple) else [result]
    return [np.moveaxis(array, -1, -3) if layout == "NHWC" else array for array in results]


def check(kind, x, *window, **options):
    """Compare a call with the oracle, and return its profile and values. No window: global."""
    with npu.profile(timed=False) as profile:
        values, *indices = run(kind, x, *window, **options)
    with np.errstate(all="ignore"):
        exact, expected_indices = pool(kind, x, *(window or [x.shape[-2:]]), **options)
        assert values.dtype == np.dtype(options.get("out_dtype") or x.dtype)
        assert_matches(kind, values, exact)
    if expected_indices is not None:
        assert indices[0].dtype == np.int64
        np.testing.assert_array_equal(indices[0], expected_indices)
    return profile, values
