"""Matrix products, convolutions and post-ops in float64, and how far a result may be from them."""

import math

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float32), np.dtype(np.float16), BF16]

_erfc = np.vectorize(math.erfc, otypes=[float])


def _gated(x, gate):
    """x * (1 + tanh(gate / 2)) / 2, in a form that keeps its small values."""
    return x / (1 + np.exp(-gate))


ACTIVATIONS = {
    "identity": lambda x: x,
    "linear": lambda x, scale, shift: scale * x + shift,
    "relu": lambda x: np.maximum(x, 0),
    "bounded_relu": lambda x, hi: np.clip(x, 0, hi),
    "clip": lambda x, lo, hi: np.clip(x, lo, hi),
    "leaky_relu": lambda x, slope: np.where(x < 0, slope * x, x),
    "soft_relu": lambda x: np.logaddexp(0, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, a, b: a * np.tanh(b * x),
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: _gated(x, math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: _gated(x, x),
}

ELEMENT_WISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}


def wide(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(np.float64)


def sample(random, shape, dtype):
    if dtype == np.int8:
        return random.integers(-128, 128, shape, dtype=np.int8)
    return np.asarray(random.uniform(-1, 1, shape)).astype(dtype)


def ulp(expected, dtype):
    info = ml_dtypes.finfo(dtype)
    size = np.clip(np.abs(expected), float(info.smallest_normal), float(info.max))
    return 2.0 ** (np.floor(np.log2(size)) - info.nmant)


def assert_within(got, expected, ulps=1, absolute=0.0):
    """NaN and infinities must be where they are in the expected values, once those are rounded."""
    assert got.shape == expected.shape
    with np.errstate(all="ignore"):
        rounded = wide(expected.astype(got.dtype))
        near = np.abs(wide(got) - expected) <= ulps * ulp(expected, got.dtype) + absolute
    right = near | (wide(got) == rounded) | (np.isnan(wide(got)) & np.isnan(expected))
    wrong = np.argwhere(~right)
    assert right.all(), (
        f"{len(wrong)} wrong, first at {wrong[0]}: {got[~right][:4]}, not {expected[~right][:4]}"
    )


def summing_error(sizes, depth):
    """The stated bound for summing `depth` products in f32, whose magnitudes sum to `sizes`."""
    return (2 + math.sqrt(depth)) * 2.0**-23 * sizes


def assert_product(got, a, b):
    expected = np.asarray(wide(a) @ wide(b))
    if a.dtype == np.int8:
        np.testing.assert_array_equal(got, expected.astype(np.int32), strict=True)
    else:
        assert_within(got, expected, 1, summing_error(abs(wide(a)) @ abs(wide(b)), a.shape[-1]))


def convolved(x, weight, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1)):
    """Of NCHW images, tap by tap."""
    top, left, bottom, right = padding
    padded = np.pad(wide(x), [(0, 0), (0, 0), (top, bottom), (left, right)])
    spans = [(taps - 1) * step + 1 for taps, step in zip(weight.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3))
    taps = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return np.einsum("nchwij,ocij->nohw", taps, wide(weight), optimize=True)
