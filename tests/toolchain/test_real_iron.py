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
    def __init__(self, obj_type, *, name=None, to_stream=None, from_stream_per_cons=None):
        self.walks = to_stream, from_stream_per_cons

    def cons(self, from_stream=None):
        return Handle(from_stream)


class Handle:
    def __init__(self, walk):
        self.walk = walk

    def forward(self, to_stream=None):
        return self.split([0], to_stream=[to_stream])[0]

    def split(self, offsets, to_stream=None):
        return [Fifo(None, to_stream=walk) for walk in to_stream]


@pytest.fixture
def aie(monkeypatch):
    aie = MagicMock()
    aie.iron.ObjectFifo = Fifo
    aie.helpers.taplib.TensorAccessPattern = Pattern
    monkeypatch.setitem(sys.modules, "aie", aie)
    monkeypatch.setitem(sys.modules, "aie.iron", aie.iron)
    monkeypatch.setitem(sys.modules, "aie.iron.controlflow", aie.iron.controlflow)
    monkeypatch.setitem(sys.modules, "aie.helpers.taplib", aie.helpers.taplib)
    real_iron.cache_clear()
    yield aie
    real_iron.cache_clear()


def test_dims_become_patterns_under_their_new_names(aie):
    fifo = real_iron().ObjectFifo(None, dims_to_stream=DIMS, dims_from_stream_per_cons=None)
    assert fifo.walks == (PATTERN, None)
    forwarded = fifo.cons().forward(dims_to_stream=DIMS)
    assert forwarded.walks == (PATTERN, None)
    assert forwarded.cons(dims_from_stream=DIMS).walk == PATTERN
    pieces = fifo.cons().split([0, 64], dims_to_stream=[DIMS, []])
    assert [piece.walks[0] for piece in pieces] == [PATTERN, None]
    assert pieces[1].cons(dims_from_stream=DIMS).walk == PATTERN


def test_an_installation_that_does_not_load_is_a_build_error(aie, monkeypatch):
    monkeypatch.setitem(sys.modules, "aie.iron.controlflow", None)
    with pytest.raises(BuildError, match=r"aie\.iron does not load"):
        real_iron()
