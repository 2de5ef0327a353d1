"""However an array lies in memory, a call gives what it gives for a fresh C-ordered copy."""

import inspect
from itertools import product

import numpy as np
import pytest

import npu_ops as npu
from tests.arrays.calls import ROWS
from tests.arrays.forms import FORMS, Form, guarded_bytes, laid_out, view_in


def cases(wanted=lambda row: True):
    rows = [(name, row) for name, row in ROWS.items() if wanted(row)]
    return pytest.mark.parametrize(
        ("row", "dtype"),
        [pytest.param(row, each, id=f"{name}-{each}") for name, row in rows for each in row.dtypes],
    )


def takes(operator, parameter):
    return parameter in inspect.signature(getattr(npu, operator)).parameters


with_out = cases(lambda row: takes(row.operator, "out"))


def assert_same(actual, expected, *case):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case
    assert actual.tobytes() == expected.tobytes(), case


def test_the_table_has_every_function_that_takes_tensors():
    functions = {name for name in npu.__all__ if inspect.isfunction(getattr(npu, name))}
    on_a_device = {name for name in functions if takes(name, "device")}
    assert on_a_device - {"empty"} == {row.operator for row in ROWS.values()}


@cases()
def test_inputs_in_any_form_give_the_clean_result_and_stay_as_they_were(row, dtype, device):
    clean = row.sample(dtype)
    expected = row(clean, device=device)
    for name, form, home in product(clean, FORMS, (None, device)):
        memory, view = laid_out(clean[name], FORMS[form], home)
        view.flags.writeable = False
        before = memory.copy()
        assert_same(row(clean | {name: view}, device=device), expected, name, form, home)
        assert_same(memory, before, name, form, home)


@cases()
def test_inputs_with_zero_strides(row, dtype, device):
    clean = row.sample(dtype)
    for (name, values), home in product(clean.items(), (None, device)):
        for axes in [*([axis] for axis in range(values.ndim)), range(values.ndim)]:
            first = tuple(slice(1 if axis in axes else None) for axis in range(values.ndim))
            view = np.broadcast_to(laid_out(values[first], Form(), home)[1], values.shape)
            expected = row(clean | {name: view.copy()}, device=device)
            assert_same(row(clean | {name: view}, device=device), expected, name, axes, home)


class Wrapper:
    """As a pandas or xarray object is."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def stand_ins(values, path):
    values.tofile(path)
    yield np.memmap(path, values.dtype, "r", shape=values.shape)
    yield Wrapper(values)
    yield list(values)
    if values.ndim == 2:
        yield values.view(np.matrix)
    if values.dtype in ("float32", "int32", "int64"):
        yield memoryview(values)
        yield values.tolist()


@cases()
def test_inputs_that_are_not_plain_arrays(row, dtype, device, tmp_path):
    clean = row.sample(dtype)
    expected = row(clean, device=device)
    for name, values in clean.items():
        for given in stand_ins(values, tmp_path / name):
            result = row(clean | {name: given}, device=device)
            assert type(result) is np.ndarray
            assert_same(result, expected, name, type(given))


@with_out
def test_out_in_any_form_gets_the_result_and_no_byte_around_it_changes(row, dtype, device):
    clean = row.sample(dtype)
    expected = row(clean, device=device)
    for form, home in product(FORMS, (None, device)):
        memory, out = laid_out(np.full_like(expected, 77), FORMS[form], home)
        assert row(clean, out=out, device=device) is out
        assert_same(memory, laid_out(expected, FORMS[form], None)[0], form, home)


@with_out
def test_out_may_be_a_subclass(row, dtype, device, tmp_path):
    clean = row.sample(dtype)
    expected = row(clean, device=device)
    outs = [np.memmap(tmp_path / "out", expected.dtype, "w+", shape=expected.shape)]
    if expected.ndim == 2:
        outs.append(np.zeros_like(expected).view(np.matrix))
    for out in outs:
        assert row(clean, out=out, device=device) is out
        assert_same(out, expected, type(out))


@with_out
def test_out_may_overlap_any_input(row, dtype, device):
    clean = row.sample(dtype)
    expected = row(clean, device=device)
    forms = [Form(), Form(lead_bytes=8), Form(step=-1), Form(order="F"), Form(swapped=True)]
    for (name, values), form, home in product(clean.items(), forms, (None, device)):
        memory = guarded_bytes(max(values.nbytes, expected.nbytes), home)
        given = view_in(memory, values, Form())
        given[...] = values
        wanted = memory.copy()
        view_in(wanted, expected, form)[...] = expected
        row(clean | {name: given}, out=view_in(memory, expected, form), device=device)
        assert_same(memory, wanted, name, form, home)


def respelled(value, integer):
    if isinstance(value, str):
        return value.swapcase()
    return integer(value) if isinstance(value, int) else np.array(value, integer)


@cases(lambda row: row.options)
@pytest.mark.parametrize("integer", [np.int8, np.uint8, np.int64, np.uint64])
def test_options_may_be_numpy_integers_and_names_in_any_case(row, dtype, integer):
    clean = row.sample(dtype)
    options = {name: respelled(value, integer) for name, value in row.options.items()}
    assert_same(row(clean, device="sim:npu2", **options), row(clean, device="sim:npu2"))


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        ("max_pool2d", (zeros(0, 3, 4, 4), 2), zeros(0, 3, 2, 2)),
        ("avg_pool2d", (zeros(2, 0, 4, 4), 2), zeros(2, 0, 2, 2)),
        ("global_avg_pool2d", (zeros(0, 4, 4),), zeros(0, 1, 1)),
        ("scatter_nd", (zeros(3, 2) + 1, np.zeros((0, 1), int), zeros(0, 2)), zeros(3, 2) + 1),
        ("scatter_nd", (zeros(3, 0), [[1]], zeros(1, 0)), zeros(3, 0)),
        ("gemm", (zeros(0, 3), zeros(3, 2)), zeros(0, 2)),
        ("gemm", (zeros(0, 4, 3), zeros(3, 2)), zeros(0, 4, 2)),
        ("gemm", (zeros(4, 0), zeros(0, 2), 5.0), zeros(4, 2) + 5),
        ("conv2d", (zeros(0, 3, 4, 4), zeros(2, 3, 1, 1)), zeros(0, 2, 4, 4)),
        ("conv2d", (zeros(1, 3, 4, 4), zeros(0, 3, 1, 1)), zeros(1, 0, 4, 4)),
        ("conv2d", (zeros(1, 0, 4, 4), zeros(1, 0, 1, 1), [5.0]), zeros(1, 1, 4, 4) + 5),
        ("grid_dropout", (zeros(0, 4, 4, 3), 2), zeros(0, 4, 4, 3)),
        ("grid_dropout", (zeros(2, 0, 4, 3), 2), zeros(2, 0, 4, 3)),
    ],
)
def test_empty_axes(operator, arguments, expected, device):
    function = getattr(npu, operator)
    assert_same(function(*arguments, device=device), expected)
    memory, out = laid_out(expected + 77, Form(), device)
    assert function(*arguments, out=out, device=device) is out
    assert_same(memory, laid_out(expected, Form(), None)[0])
