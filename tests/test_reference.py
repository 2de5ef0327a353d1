"""`help()` is a reference for every public function, and docs/reference.md shows each."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import npu_ops as npu

PAGE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
LONGEST_SIGNATURE = 300

TOP_LEVEL = {name: getattr(npu, name) for name in dir(npu) if name != "bfloat16"}
CALLABLES = {
    **{
        name: value
        for name, value in TOP_LEVEL.items()
        if callable(value) and not (isinstance(value, type) and issubclass(value, Exception))
    },
    "onnx.InferenceSession": npu.onnx.InferenceSession,
    "torch.report": npu.torch.report,
}
POST_OPS = {
    f"post.{name}": value
    for name, value in inspect.getmembers(npu.post, inspect.isfunction)
    if value.__module__ == npu.post.__name__ and not name.startswith("_")
}
PUBLIC = CALLABLES | POST_OPS


def section(name, title):
    text = inspect.getdoc(PUBLIC[name])
    found = re.search(rf"^{title}\n-+\n(.*?)(\n\n\w+\n-+\n|\Z)", text, re.DOTALL | re.MULTILINE)
    return found[1] if found else ""


@pytest.mark.parametrize("name", PUBLIC)
def test_the_signature_is_readable(name):
    assert len(str(inspect.signature(PUBLIC[name]))) <= LONGEST_SIGNATURE


# Only `pack` and its kin make a PackedWeight.
@pytest.mark.parametrize("name", sorted(CALLABLES.keys() - {"PackedWeight"}))
def test_the_arguments_result_and_errors_are_described(name):
    parameters = inspect.signature(PUBLIC[name]).parameters
    headings = re.findall(r"^\S.*", section(name, "Parameters"), re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(headings))) == sorted(parameters)
    if "device" in parameters:
        assert section(name, "Raises")
        assert section(name, "Returns") or inspect.isclass(PUBLIC[name])


@pytest.mark.parametrize("name", POST_OPS)
def test_a_post_ops_formula_has_its_parameters(name):
    formula = PUBLIC[name].__doc__.partition(">>>")[0]
    assert {*inspect.signature(PUBLIC[name]).parameters} <= {*re.findall(r"\w+", formula)}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_gives_what_it_shows(name, monkeypatch):
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    names = {"np": np, "npu": npu, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", CALLABLES)
def test_the_reference_has_it(name):
    function = inspect.unwrap(PUBLIC[name])
    assert f"::: {function.__module__}.{function.__name__}\n" in PAGE
