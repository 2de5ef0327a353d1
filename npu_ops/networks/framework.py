"""What a network needs from PyTorch or ONNX Runtime, and the options that both backends take."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from npu_ops.designs.gemm.kernels import PRECISIONS
from npu_ops.devices import get_device
from npu_ops.hardware.formats import Array
from npu_ops.networks.graph import ConstantView, Refusal, Values
from npu_ops.networks.parts import Part
from npu_ops.operators.arguments import one_of
from npu_ops.operators.products.coded_weights import checked_bits

# Adds a part's outputs to the values. An array part may refuse a node instead.
Runner: TypeAlias = Callable[[dict[str, Any]], Refusal | None]


class Options(NamedTuple):
    device: str | None = None
    precision: str = "highest"
    frozen_weights: bool = False
    placement: str | None = None
    weight_bits: int | None = None

    def checked(self, caller: str) -> "Options":
        """A bad option must fail here. Later, it would pass for a reason to stay on the CPU."""
        default = "fastest" if get_device(self.device).name == "npu" else "array"
        if not isinstance(self.frozen_weights, bool):
            raise TypeError(f"{caller}: frozen_weights is {self.frozen_weights!r}, not a bool")
        if self.weight_bits is not None:
            checked_bits(caller, "weight_bits", self.weight_bits)
        placement = default if self.placement is None else self.placement
        return self._replace(
            precision=one_of(caller, "precision", self.precision, PRECISIONS),
            placement=one_of(caller, "placement", placement, ("fastest", "array")),
        )


class Framework(Protocol):
    @property
    def constants(self) -> Collection[str]:
        """The names of the values that are worth preparing once."""

    @property
    def views(self) -> Mapping[str, ConstantView]:
        """The constants that a run's values lack."""

    def on_cpu(self, part: Part) -> Runner: ...

    def whole(self) -> Runner:
        """The model as the framework would run it alone."""

    def trial(self, values: dict[str, Any]) -> AbstractContextManager[Callable[[], dict[str, Any]]]:
        """Runs inside it, each on values from the function that it gives, leave no trace."""

    def to_array(self, value: Any) -> Any:
        """A tensor as a NumPy array in the same memory, and any other value as it is."""

    def from_array(self, name: str, array: Array) -> Any:
        """A result of the array, as its readers in the framework expect it."""

    def owner(self, weight: Any) -> object:
        """What lives for as long as the weight's memory does."""

    def places(self, weights: Sequence[Any]) -> Hashable:
        """What tells these weights from others, for as long as their owners live."""

    def versions(self, weights: Sequence[Any]) -> Sequence[int] | None:
        """Counts of the writes that the framework has seen, or None if it keeps none."""


def values_named(framework: Framework, values: Values, names: Iterable[str]) -> dict[str, Any]:
    views = framework.views
    return {name: views[name].make(values) if name in views else values[name] for name in names}
