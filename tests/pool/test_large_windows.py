"""Windows of hundreds of taps and more: their values, their accuracy and their traffic."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.devices import every_call_on
from tests.pool.oracle import BF16, F16, F32, I8, U8, check, random_image

NHWC, NO_PAD = {"layout": "NHWC"}, {"count_include_pad": False}

# Each goes through scratch in levels. 211, 263 and 3023 are primes, which leave taps over.
OVERLAPPING = {
    "max": ("max", F32, (1, 700, 600), (256, 1), {}),
    "max-bytes-padded": ("max", I8, (2, 500, 701), ((263, 211), 1, (100, 3, 7, 150)), {}),
    "max-f16-strided": ("max", F16, (3, 900, 300), ((400, 30), (3, 2), 11), NHWC),
    "indices": ("max", BF16, (1, 1200, 200), ((211, 2), 1, 1), {"return_indices": True}),
    "mean": ("avg", F32, (1, 700, 600), ((263, 211), 1, 50), NO_PAD),
    "mean-bytes": ("avg", U8, (3, 600, 333), ((263, 5), 1), NHWC),
    "dilated-rms": ("rms", F16, (1, 900, 500), (50, 1, 0, 7), {}),
    "signal": ("avg", F32, (1, 1, 20_000), ((1, 3023), 1), {}),
    "signal-dilated": ("max", U8, (1, 1, 90_000), ((1, 1000), (1, 3), 0, (1, 31)), {}),
}


@pytest.mark.parametrize("name", OVERLAPPING)
def test_overlapping_window(name, device):
    kind, dtype, shape, window, options = OVERLAPPING[name]
    check(kind, random_image(shape, dtype), *window, device=device, **options)


@pytest.mark.parametrize(
    ("shape", "window", "most_inputs"),
    [
        ((1, 2000, 2000), (101, 101), 20),
        ((1, 2000, 2000), (1000, 1000), 8),
        ((1, 3000, 3000), (1511, 1511), 40),  # a prime, and too wide for a core
        ((1, 1, 2_000_000), (1, 100_003), 40),
    ],
    ids=str,
)
@pytest.mark.parametrize("function", [npu.max_pool2d, npu.avg_pool2d])
def test_traffic_hardly_grows_with_the_window(function, shape, window, most_inputs, chip):
    x = np.ones(shape, F32)
    with every_call_on(IdleDevice(chip)), npu.profile(timed=False) as profile:
        function(x, window, 1)
    assert profile.dram_bytes <= most_inputs * x.nbytes


@pytest.mark.parametrize("value", [0.7, 1 / 3])
@pytest.mark.parametrize(
    ("shape", "window", "stride"),
    [
        ((1, 2, 4000), (1, 2000), (1, 500)),
        ((1, 1, 50_000), (1, 25_000), (1, 25_000)),
        ((1, 3, 1500), (2, 1023), 1),
        ((1, 4000, 2), (2000, 1), (500, 1)),
        ((1, 900, 900), (450, 450), 450),
        ((1, 300_000, 2), (300_000, 1), 1),
    ],
    ids=str,
)
def test_long_sums_do_not_drift(shape, window, stride, value, device):
    check("avg", np.full(shape, value, F32), window, stride, device=device)


@pytest.mark.parametrize("value", [0.7, 1 / 3])
def test_long_dilated_sums_do_not_drift(value, device):
    check("avg", np.full((1, 2600, 1), value, F32), (1300, 1), 1, 0, (2, 1), device=device)


@pytest.mark.parametrize("dtype", [F32, U8], ids=str)
def test_every_width_of_window(dtype, device):
    x = random_image((2, 3, 150), dtype)
    for taps in range(4, 50):
        check("avg", x, (1 + taps % 2, taps), 1, device=device)
