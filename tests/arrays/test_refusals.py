"""Whatever a careless caller passes is refused in one line that names the operator, or works."""

import inspect

import numpy as np
import pytest

import npu_ops as npu
from tests.arrays.calls import ROWS

DEVICE = "sim:npu2"
BAD_ARGUMENT = (ValueError, TypeError, IndexError)

every_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
OPERATORS = {name: row for name, row in ROWS.items() if row.operator != "asarray"}

# Nothing takes these.
NONSENSE = [
    "seven",
    b"7",
    {"a": 1},
    object(),
    [[1, 2], [3]],
    [None],
    np.array(["a", "b"]),
    np.ones((40, 40), complex),
    np.array([1], "datetime64[s]"),
    np.zeros(2, "i4,f4"),
    [10**400],
    len,
]
# Some arguments take these.
DOUBTFUL = [
    *(None, -1, 0, 1.5, 2**70, 10**400, np.nan, True),
    *((), [], (1, 2, 3), np.ones((2, 2), int), int),
]


def parameters(row):
    names = inspect.signature(getattr(npu, row.operator)).parameters
    return {*row.tensors, *names}


def unchecked(row):
    """Names have a test of their own, NumPy takes almost any seed, and boxes use no ratio."""
    return {"device", "variant", "rng", *(["ratio"] if "boxes" in row.options else [])}


def refusal(row, arguments):
    """The message, or None if the call works."""
    try:
        row({"device": DEVICE} | arguments)
    except BAD_ARGUMENT as error:
        return str(error)
    except Exception as error:
        return repr(error)
    return None


def is_clear(row, message):
    return message.startswith(f"{row.operator}: ") and "\n" not in message and len(message) < 300


@pytest.mark.parametrize("row", OPERATORS.values(), ids=OPERATORS)
def test_every_argument_refuses_nonsense_before_anything_is_written(row):
    clean = row.sample(row.dtypes[0])
    out = np.full_like(row(clean, device=DEVICE), 77)
    given = clean | ({"out": out} if "out" in parameters(row) else {})
    faults = []
    for name in parameters(row) - unchecked(row):
        for value, may_work in [*((v, False) for v in NONSENSE), *((v, True) for v in DOUBTFUL)]:
            out.fill(77)
            message = refusal(row, given | {name: value})
            if not (may_work if message is None else is_clear(row, message) and (out == 77).all()):
                faults.append(f"{name}={value!r:.20}: {message!r:.100}")
    assert not faults, "\n".join(faults)


@every_row
def test_a_misspelt_name_is_answered_with_the_right_ones(row):
    clean = row.sample(row.dtypes[0])
    with pytest.raises(ValueError, match=r"'sim'; use one of .*sim:npu2"):
        row(clean, device="sim")
    if "variant" in parameters(row):
        with pytest.raises(ValueError, match=rf"^{row.operator}: .*'best'; use \w"):
            row(clean, device=DEVICE, variant="best")


@pytest.mark.parametrize("row", OPERATORS.values(), ids=OPERATORS)
@pytest.mark.parametrize("wide", ["float64", ">f8", "int64", "bool"])
def test_a_type_that_the_chip_lacks_is_refused_with_its_conversion(row, wide):
    clean = row.sample(row.dtypes[0])
    taken = {"indices", "fill", "images"} if wide == "int64" else {"indices", "fill"}
    taken |= {"attn_mask"} if wide == "bool" else set()
    for name in clean.keys() - taken:
        with pytest.raises(TypeError, match=rf"^{row.operator}: .*{name} .*\.astype\('\w+'\)$"):
            row(clean | {name: clean[name].astype(wide)}, device=DEVICE)


@every_row
def test_a_mask_is_never_dropped(row):
    clean = row.sample(row.dtypes[0])
    for name, values in clean.items():
        masked = np.ma.masked_equal(values, 1)
        for given in (masked, [masked], ([values], [masked])):
            with pytest.raises(TypeError, match=rf"^{row.operator}: .*has a mask"):
                row(clean | {name: given}, device=DEVICE)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [("max", "int64")]
    + [(case, dtype) for case in ("max", "dropout-boxes") for dtype in ("uint64", "float64", "V2")],
)
def test_the_advised_conversion_keeps_the_values(case, dtype):
    row = ROWS[case]
    ((name, clean),) = row.sample("float32").items()
    values = clean * 512
    given = values.astype("bfloat16").view(dtype) if dtype == "V2" else values.astype(dtype)
    advice = refusal(row, {name: given}).partition("convert it with ")[2]
    assert np.array_equal(eval(advice, {name: given}), values)


@pytest.mark.parametrize("number", [1e39, 2**24 + 1])
def test_a_list_is_refused_if_no_type_holds_its_numbers(number):
    with pytest.raises(TypeError, match="convert it with"):
        npu.max_pool2d([[[number]]], 1, device=DEVICE)


def test_a_misspelt_default_device_is_traced_to_its_variable(monkeypatch):
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim")
    with pytest.raises(ValueError, match="'sim', which NPU_OPS_DEVICE names"):
        npu.empty(1, "uint8")


class Unreadable:
    """As an array on a GPU is, or a tensor that needs gradients."""

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("detach it first")


@every_row
def test_what_numpy_cannot_read_is_named_with_its_own_reason(row):
    clean = row.sample(row.dtypes[0])
    for name in clean:
        with pytest.raises(TypeError, match=rf"^{row.operator}: .*{name} .*detach it first"):
            row(clean | {name: Unreadable()}, device=DEVICE)


def unfit_outs(result):
    yield result.tolist()
    yield result[:-1]
    yield result.astype(np.float64)
    yield np.broadcast_to(result, result.shape)
    yield np.ma.masked_equal(result, 1)
    for strides in (0, result.itemsize):
        yield np.lib.stride_tricks.as_strided(result, strides=[strides] * result.ndim)


@every_row
def test_an_out_that_cannot_take_the_result_is_refused(row):
    clean = row.sample(row.dtypes[0])
    if "out" in parameters(row):
        for out in unfit_outs(row(clean, device=DEVICE).copy()):
            with pytest.raises(BAD_ARGUMENT, match=rf"^{row.operator}: out "):
                row(clean, out=out, device=DEVICE)
