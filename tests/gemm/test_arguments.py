"""What is refused, and how the refusal reads."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import post
from npu_ops.limits import MAX_SUM_LENGTH


def ones(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


A, B = ones(2, 3), ones(3, 4)
BYTES = ones(2, 3, dtype=np.int8), ones(3, 4, dtype=np.int8)
X, WEIGHT = ones(1, 3, 5, 5), ones(4, 3, 3, 3)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((A, A), {}, ValueError, r"a has shape \(2, 3\) and b has shape \(2, 3\); K is 3"),
        ((ones(2, 2, 3), ones(3, 3, 4)), {}, ValueError, r"\(2, 2, 3\) and b .* batch axes"),
        ((ones(), B), {}, ValueError, "at least one axis"),
        ((A, B.astype("f2")), {}, TypeError, "a is float32 and b is float16"),
        ((A.astype("f8"), B), {}, TypeError, "a is float64"),
        ((A, B, ones(4, dtype="f2")), {}, TypeError, "c is float16 and a is float32"),
        ((A, B, ones(3)), {}, ValueError, r"c has shape \(3,\).*\(2, 4\)"),
        ((A, B, ones(1, 2, 4)), {}, ValueError, "does not broadcast"),
        ((A, B), {"alpha": "2"}, TypeError, "alpha must be a real number"),
        ((A, B), {"beta": 1e39}, ValueError, "float32 cannot hold"),
        ((A, B), {"precision": "low"}, ValueError, "highest, high, fast"),
        ((A, B), {"out_dtype": np.float16}, TypeError, "out_dtype is float16"),
        ((A, B), {"out": np.zeros((4, 2), "f4")}, ValueError, "out has shape"),
        ((A, B), {"variant": "split-k"}, ValueError, "split-k needs a K of 1024"),
        ((A, B), {"post_ops": [post.relu]}, TypeError, r"post.relu\(\)"),
        ((A, B), {"post_ops": [post.add(1), post.mul(2)]}, ValueError, "cannot fuse add, mul"),
        ((A, B), {"post_ops": [post.relu()] * 3}, ValueError, "cannot fuse relu, relu, relu"),
        (BYTES, {"alpha": 0.5}, ValueError, "int32 result is the exact sum"),
        (BYTES, {"post_ops": [post.relu()]}, ValueError, "int32 result is the exact sum"),
        ((ones(MAX_SUM_LENGTH + 1),) * 2, {}, ValueError, "K is 4,194,305"),
        ((ones(2**16, 1), ones(1, 2**16)), {}, ValueError, "size of the result"),
    ],
)
def test_gemm_refuses(arguments, options, error, message):
    with pytest.raises(error, match=f"^gemm: .*{message}"):
        npu.gemm(*arguments, **options, device="sim:npu1")


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((X, WEIGHT.astype("f2")), {}, TypeError, "x is float32 and weight is float16"),
        ((X, WEIGHT), {"layout": "NHWC"}, ValueError, "5 channels in NHWC.*with 3"),
        ((X[0, 0], WEIGHT), {}, ValueError, "must be NCHW"),
        ((X, WEIGHT[0]), {}, ValueError, r"\(filters, channels, rows, columns\)"),
        ((X, WEIGHT, ones(3)), {}, ValueError, "there are 4 filters"),
        ((X, WEIGHT), {"dilation": (1, 3)}, ValueError, "spans 7 columns"),
        ((X, WEIGHT), {"stride": 0}, ValueError, "stride must be at least 1"),
        ((X, WEIGHT), {"post_ops": [post.add(ones(4))]}, ValueError, "does not broadcast"),
    ],
)
def test_conv2d_refuses(arguments, options, error, message):
    with pytest.raises(error, match=f"^conv2d: .*{message}"):
        npu.conv2d(*arguments, **options, device="sim:npu1")


def test_post_ops_check_their_own_arguments():
    with pytest.raises(ValueError, match=r"^clip: .*lower bound comes first"):
        post.clip(6, 0)
    with pytest.raises(ValueError, match=r"^sub: position is 0 or 1"):
        post.sub(1.0, position=2)
