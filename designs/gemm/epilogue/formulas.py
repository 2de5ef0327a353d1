"""The activations in NumPy, from which the planner makes tables and polynomials for the cores."""

import math
from collections.abc import Callable

import numpy as np

from npu_ops.hardware.formats import Array

_erfc = np.vectorize(math.erfc, otypes=[float])


def _logistic(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


# Each of these activations is x times its gate.
GATES: dict[str, Callable[[Array], Array]] = {
    "silu": _logistic,
    "gelu": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: _logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}
CLAMPS: dict[str, Callable[..., tuple[float, float]]] = {
    "identity": lambda: (-math.inf, math.inf),
    "relu": lambda: (0, math.inf),
    "bounded_relu": lambda high: (0, high),
    "clip": lambda low, high: (low, high),
}
_OTHERS: dict[str, Callable[..., Array]] = {
    "linear": lambda x, scale, shift: scale * x + shift,
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "abs": np.abs,
    "square": np.square,
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "soft_relu": lambda x: np.logaddexp(0, x),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "logistic": _logistic,
    "tanh": lambda x, a, b: a * np.tanh(b * x),
    "sqrt": np.sqrt,
}


def activated(name: str, x: Array, *parameters: float) -> Array:
    if name in CLAMPS:
        return x.clip(*CLAMPS[name](*parameters))
    return x * GATES[name](x) if name in GATES else _OTHERS[name](x, *parameters)
