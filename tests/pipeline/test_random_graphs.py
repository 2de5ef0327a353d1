"""Random small graphs give the same when compiled, when called one by one, and in NumPy."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from tests.gemm.oracle import BF16

# Every tensor has this shape, so that any can be any operand. Its rows end inside a word.
SHAPE = (3, 3, 3, 3)
VIEWS = (
    lambda x: x,
    lambda x: x,
    lambda x: x.transpose(0, 3, 1, 2),
    lambda x: x.mT,
    lambda x: x[::-1],
    lambda x: x[None, ..., ::-1][0],
)
CLIP = post.clip(-3, 3)  # It keeps every value a small whole number, and so exact.
ROWS = np.array([[2], [0], [2]])


def on_array(device):
    images = {"layout": "NCHW", "device": device}
    return SimpleNamespace(
        pool=lambda x, out: npu.max_pool2d(x, 3, 1, 1, out=out, **images),
        dropout=lambda x, out: npu.grid_dropout(x, boxes=[(1, 0, 3, 2)], fill=1, out=out, **images),
        scatter=lambda x, y, out: npu.scatter_nd(x, ROWS, y, out=out, device=device),
        gemm=lambda x, y, z, out: npu.gemm(
            x, y, post_ops=[post.add(z), CLIP], out=out, device=device
        ),
        conv=lambda x, y, z, out: npu.conv2d(
            x, y, padding=1, post_ops=[post.add(z), CLIP], out=out, **images
        ),
    )


def delivered(result, out):
    if out is None:
        return result.astype(BF16)
    out[...] = result
    return out


def windows(x, fill):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))


def finished(sums, z, out):
    return delivered(np.clip(sums + z.astype(float), -3, 3), out)


def replaced(x, index, values, out):
    result = x.copy()
    result[index] = values
    return delivered(result, out)


IN_NUMPY = SimpleNamespace(
    dropout=lambda x, out: replaced(x, np.s_[..., :2, 1:], 1, out),
    scatter=lambda x, y, out: replaced(x, [0, 2], y[1:], out),
    pool=lambda x, out: delivered(windows(x, -np.inf).max((4, 5)), out),
    gemm=lambda x, y, z, out: finished(x.astype(float) @ y.astype(float), z, out),
    conv=lambda x, y, z, out: finished(
        np.einsum("nchwij,fcij->nfhw", windows(x, 0), y.astype(float)), z, out
    ),
)

operands = st.tuples(st.integers(0, 11), st.sampled_from(VIEWS))
steps = st.tuples(
    st.sampled_from(
        ["pool", "pool part", "gemm", "gemm rows", "gemm packed", "conv", "dropout", "scatter"]
    ),
    st.tuples(operands, operands, operands),
    st.none() | st.just("in place") | operands,
)
# An argument's store, of which two are on the device, and its first element there.
arguments = st.tuples(st.integers(0, 2), st.sampled_from([0, 0, 1, 2, 81, 82, 128]))


def run(ops, graph, returned, weight, closed_over, *given):
    values = [*given, closed_over]

    def pick(index, view):
        return view(values[-1 - index % len(values)])

    for kind, inputs, target in graph:
        x, y, z = (pick(*each) for each in inputs)
        out = x if target == "in place" else target and pick(*target)
        if kind in ("pool", "dropout"):
            values.append(getattr(ops, kind)(x, out))
        elif kind == "scatter":
            values.append(ops.scatter(x, y, out))
        elif kind == "pool part":
            ops.pool(x[:2], None if out is None else out[1:])
        elif kind == "gemm rows":
            rows = ops.gemm(x.reshape(27, 3), y[0, 0], z.reshape(27, 3), None)
            values.append(rows.reshape(SHAPE))
        elif kind == "gemm packed":
            values.append(ops.gemm(x, weight, z, out))
        else:
            values.append(getattr(ops, kind)(x, y, z, out))
    return [pick(*each) for each in returned]


@given(
    st.lists(steps, min_size=1, max_size=5),
    st.lists(operands, max_size=3),
    st.lists(arguments, min_size=1, max_size=4),
)
def test_compiled_plain_and_numpy_agree(device, graph, returned, places):
    def outcome(ops, wrap):
        numbers = np.random.default_rng(0).integers(-2, 3, (5, 209)).astype(BF16)
        stores = [*(npu.asarray(row, device=device) for row in numbers[:2]), *numbers[2:4]]
        weight = numbers[4, :9].reshape(3, 3)
        if ops is not IN_NUMPY:
            weight = npu.pack(weight, device=device)
        given = [stores[store][first : first + 81].reshape(SHAPE) for store, first in places]
        closed_over = stores[3][:81].reshape(SHAPE)
        results = wrap(lambda *given: run(ops, graph, returned, weight, closed_over, *given))(
            *given
        )
        return [array.astype(float).tolist() for array in (*results, *stores)]

    expected = outcome(IN_NUMPY, lambda function: function)
    assert outcome(on_array(device), lambda function: function) == expected
    assert outcome(on_array(device), npu.compile) == expected
