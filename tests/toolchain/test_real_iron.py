"""The adapter, on a mock with the keywords of the IRON releases that dropped `dims_`."""

import sys
from collections import namedtuple
from unittest.mock import MagicMock

import pytest

from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.real_iron import real_iron

Pattern = namedtuple("Pattern", "tensor_dims offset sizes strides")
DIMS = [(2, 8), (4, 16), (8, 1)]
PATTERN = Pattern((64,), 0, [2, 4, 8], [8, 16, 1])


class Fifo:
    def __init__(self, obj_type, *, to_stream=None):
        self.walk = to_stream

    def cons(self):
        return Handle()


class Handle:
    def forward(self, to_stream=None):
        return Fifo(None, to_stream=to_stream)


@pytest.fixture
def aie(monkeypatch):
    aie = MagicMock()
    aie.iron.ObjectFifo = Fifo
    aie.helpers.taplib.TensorAccessPattern = Pattern
    monkeypatch.setitem(sys.modules, "aie", aie)
    monkeypatch.setitem(sys.modules, "aie.iron", aie.iron)
    monkeypatch.setitem(sys.modules, "aie.iron.controlflow", aie.iron.controlflow)
    monkeypatch.setitem(sys.modules, "aie.helpers.taplib", aie.helpers.taplib)
    monkeypatch.setitem(sys.modules, "aie.helpers.dialects.scf", aie.helpers.dialects.scf)
    real_iron.cache_clear()
    yield aie
    real_iron.cache_clear()


def test_dims_become_a_pattern_under_the_new_keyword(aie):
    fifo = real_iron().ObjectFifo(None, dims_to_stream=DIMS)
    plain = fifo.cons().forward(dims_to_stream=None)
    walked = plain.cons().forward(dims_to_stream=DIMS)
    assert (fifo.walk, plain.walk, walked.walk) == (PATTERN, None, PATTERN)


def test_an_installation_that_does_not_load_is_a_build_error(aie, monkeypatch):
    monkeypatch.setitem(sys.modules, "aie.iron.controlflow", None)
    with pytest.raises(BuildError, match=r"aie\.iron does not load"):
        real_iron()
