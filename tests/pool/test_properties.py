"""Random calls, against the NumPy oracle and against PyTorch."""

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.pool.oracle import (
    BF16,
    DTYPES,
    F16,
    F32,
    assert_matches,
    check,
    random_image,
    run,
    tap_positions,
)

KINDS = st.sampled_from(["max", "avg", "rms", "l2"])
LAYOUTS = st.sampled_from(["NCHW", "NHWC"])
MANY = settings(max_examples=5 * settings().max_examples)


def sizes(most):
    """Every order of magnitude is about as likely."""
    return st.integers(0, most.bit_length()).flatmap(
        lambda bits: st.integers(max(1, min(most, 2**bits) // 2), min(most, 2**bits))
    )


@st.composite
def axes(draw, most_size, most_taps):
    """Size, taps, stride, dilation, and padding before and after."""
    taps, stride = draw(sizes(most_taps)), draw(sizes(most_taps))
    dilation = draw(st.just(1) | sizes(4))
    before, after = (draw(st.just(0) | sizes(most_taps)) for _ in range(2))
    size = max(draw(sizes(most_size)), dilation * (taps - 1) + 1 - before - after)
    return size, taps, stride, dilation, before, after


def check_call(kind, dtype, layout, batch, channels, rows, columns, flags, device):
    ceil_mode, widens, option = flags
    (height, width), kernel, stride, dilation, before, after = zip(rows, columns, strict=True)
    options = {"ceil_mode": ceil_mode, "layout": layout, "device": device}
    if widens or (kind in ("rms", "l2") and dtype.itemsize == 1):
        options["out_dtype"] = F32
    if kind == "max":
        options["return_indices"] = option and kernel[0] * kernel[1] < 200
    elif kind != "l2":
        positions = [(tap_positions(*axis, ceil_mode), axis[0]) for axis in (rows, columns)]
        has_empty = not all(((at >= 0) & (at < size)).any(1).all() for at, size in positions)
        options["count_include_pad"] = option or has_empty
    x = random_image((batch, channels, height, width), dtype)
    check(kind, x, kernel, stride, before + after, dilation, **options)


FLAGS = st.tuples(st.booleans(), st.booleans(), st.booleans())
PLAIN = (False, False, False)


@MANY
@given(
    KINDS, st.sampled_from(DTYPES), LAYOUTS, sizes(4), sizes(40), axes(40, 6), axes(80, 6), FLAGS
)
@example("avg", F16, "NCHW", 1, 1, (1, 1, 1, 1, 0, 0), (1, 1, 1, 1, 0, 0), PLAIN)
@example("avg", F16, "NCHW", 2, 3, (20, 3, 2, 1, 1, 1), (149, 3, 2, 1, 1, 1), PLAIN)
@example("max", BF16, "NCHW", 3, 5, (7, 3, 1, 1, 1, 1), (33, 3, 1, 1, 1, 1), PLAIN)
@example("max", F16, "NCHW", 1, 1, (3000, 3, 2, 1, 1, 1), (4001, 3, 2, 1, 1, 1), PLAIN)
def test_small_windows(device, kind, dtype, layout, batch, channels, rows, columns, flags):
    check_call(kind, dtype, layout, batch, channels, rows, columns, flags, device)


@MANY
@given(
    st.sampled_from(["max", "avg"]),
    st.sampled_from(DTYPES),
    LAYOUTS,
    sizes(600),
    axes(300, 150),
    axes(5000, 150),
    FLAGS,
)
def test_what_does_not_fit_a_core(device, kind, dtype, layout, channels, rows, columns, flags):
    padded = [size + before + after for size, *_, before, after in (rows, columns)]
    channels = max(1, min(channels, 200_000 // (padded[0] * padded[1])))
    assume(padded[0] * padded[1] < 400_000)
    # Bytes summed in f32 are outside the range for which the tolerance is stated.
    flags = flags[0], flags[1] and dtype.itemsize > 1, flags[2]
    check_call(kind, dtype, layout, 1, channels, rows, columns, flags, device)


@MANY
@given(
    st.sampled_from(["max", "avg", "l2"]),
    st.sampled_from([F32, F16, BF16]),
    LAYOUTS,
    sizes(20),
    axes(30, 5),
    axes(50, 5),
    st.booleans(),
    st.booleans(),
)
def test_pytorch_agrees(device, kind, dtype, layout, channels, rows, columns, ceil_mode, count_pad):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    size, kernel, stride, dilation, padding, _ = zip(rows, columns, strict=True)
    padding = [
        min(pad, taps // 2) * (kind != "l2") for pad, taps in zip(padding, kernel, strict=True)
    ]
    dilation = dilation if kind == "max" else (1, 1)
    size = [max(n, d * (k - 1) + 1) for n, d, k in zip(size, dilation, kernel, strict=True)]
    x = random_image((2, channels, *size), dtype)
    options = {"ceil_mode": ceil_mode}
    if kind == "max":
        # Few values make ties, which test the indices.
        x = np.array([-np.inf, -1, -0.0, 0, 1, 1, np.nan], dtype)[
            (x.view(f"u{x.itemsize}") // 8) % 7
        ]
        options["return_indices"] = True
    elif kind == "avg":
        options["count_include_pad"] = count_pad
    else:
        # PyTorch scales a mean by the whole window's size, even where ceil mode cuts it short.
        options["ceil_mode"] = False

    tensor = torch.from_numpy(x.astype(np.float64))
    if kind == "max":
        expected = functional.max_pool2d(tensor, kernel, stride, padding, dilation, **options)
    elif kind == "avg":
        expected = [functional.avg_pool2d(tensor, kernel, stride, padding, **options)]
    else:
        expected = [functional.lp_pool2d(tensor, 2, kernel, stride, **options)]
    actual = run(
        kind, x, kernel, stride, padding, dilation, layout=layout, device=device, **options
    )
    assert_matches(kind, actual[0], expected[0].numpy())
    if kind == "max":
        np.testing.assert_array_equal(actual[1], expected[1].numpy())
