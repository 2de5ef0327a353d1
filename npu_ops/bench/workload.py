"""A workload: one call worth timing, with its targets."""

import importlib
import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_ops.bench import workloads
from npu_ops.bench.roofline import FLOAT_PEAK, Peak
from npu_ops.bench.targets import Target
from npu_ops.hardware.chips import CHIPS, Chip
from npu_ops.hardware.formats import F32, Array, DType

Call = Callable[[], object]

_DISTINCT_VALUES = 65521  # a prime, so that no two rows of a usual width are alike


class Case(NamedTuple):
    """Inputs are ordinary arrays. Weights and tables are in device buffers, as in a real loop."""

    call: Call
    # Sets up the same work for NumPy or PyTorch, and returns the part to time.
    on_cpu: Callable[[], Call]


class Workload(NamedTuple):
    name: str  # starts with its module's name and a slash
    prepare: Callable[[], Case]
    targets: Sequence[Target] = ()
    chips: Sequence[Chip] = tuple(CHIPS.values())
    peak: Peak = FLOAT_PEAK


def all_workloads() -> list[Workload]:
    names = (module.name for module in pkgutil.iter_modules(workloads.__path__))
    modules = (importlib.import_module(f"{workloads.__name__}.{name}") for name in names)
    return [workload for module in modules for workload in module.WORKLOADS]


def values(shape: Sequence[int], dtype: DType) -> Array:
    """Seeded, finite and of every sign."""
    rng = np.random.default_rng(0)
    some: Array
    if dtype.kind in "iu":
        some = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, _DISTINCT_VALUES)
    else:
        some = rng.standard_normal(_DISTINCT_VALUES)
    return np.resize(some.astype(dtype), math.prod(shape)).reshape(shape)


def torch_tensor(array: Array) -> Any:
    """As f32, which PyTorch has for every operator, and is quick at on every processor."""
    import torch

    return torch.from_numpy(array.astype(F32))
