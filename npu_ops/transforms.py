"""Augmentations for data pipelines."""

from __future__ import annotations

import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.operators.arguments import LAYOUTS, Integers, one_of
from npu_ops.operators.calls.tensors import taking_tensors
from npu_ops.operators.dropout import functions as dropout

_grid_dropout = taking_tensors(dropout.grid_dropout)


@dataclass(frozen=True)
class GridDropout:
    """A transform that makes random holes in an image or a batch, and in its mask of labels.

    It draws from PyTorch's default generator if PyTorch is loaded, and otherwise afresh at each
    call. It holds no generator of its own, which a DataLoader would copy into all its workers.

    Parameters
    ----------
    grid, ratio, p, fill, device
        As for `grid_dropout`.
    mask_fill
        The value for the same holes in a mask. Without it, a mask is returned as it is. A mask has
        the image's shape, with any number of channels or with no channel axis.
    layout
        "NCHW" or "NHWC". By default a tensor is channels-first, and anything else channels-last.

    Raises
    ------
    ValueError
        If an option is out of range or, in a call, the mask does not cover the image.

    Examples
    --------
    >>> transform = npu.GridDropout(grid=2, p=1.0, mask_fill=255)
    >>> image, mask = transform(np.ones((8, 8, 3), np.uint8), np.zeros((8, 8), np.int64))
    >>> np.array_equal(image[..., 0] == 0, mask == 255)
    True
    """

    grid: Integers = 4
    ratio: float = 0.5
    p: float = 0.5
    _: KW_ONLY
    fill: ArrayLike = 0
    mask_fill: ArrayLike | None = None
    layout: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        # A bad option is better named here than in a worker.
        dropout.grid_boxes((0, 0), self.grid, self.ratio, p=self.p)
        if self.layout is not None:
            one_of("GridDropout", "layout", self.layout, LAYOUTS)

    def __call__(self, image: Any, mask: Any = None) -> Any:
        """The new image, or `(image, mask)` if a mask is given. Neither input changes."""
        torch = sys.modules.get("torch")
        is_tensor = torch and isinstance(image, torch.Tensor)
        layout = (self.layout or ("NCHW" if is_tensor else "NHWC")).upper()
        pixels = _shaped(image)
        if pixels.ndim not in (2, 3, 4):
            raise ValueError(f"GridDropout: the image has shape {pixels.shape}, not 2 to 4 axes")
        planes = _without_channels(pixels.shape, layout) if pixels.ndim > 2 else (*pixels.shape,)
        sizes = np.broadcast_to(planes[-2:], (*planes[:-2], 2))
        rng = torch.default_generator if torch else np.random.default_rng()
        boxes = dropout.grid_boxes(sizes, self.grid, self.ratio, rng=rng, p=self.p)

        def with_holes(x: Any, fill: ArrayLike, layout: str | None) -> Any:
            if x.ndim == len(planes):
                return with_holes(x[..., None], fill, "NHWC")[..., 0]
            return _grid_dropout(x, boxes=boxes, fill=fill, layout=layout, device=self.device)

        # Left to guess that it is NHWC, the operator refuses an array that looks like planes.
        result = with_holes(pixels, self.fill, layout if is_tensor else self.layout)
        if mask is None or self.mask_fill is None:
            return result if mask is None else (result, mask)
        shape = (*(mask := _shaped(mask)).shape,)
        if planes != (shape if len(shape) != len(planes) + 1 else _without_channels(shape, layout)):
            raise ValueError(f"GridDropout: the mask has shape {shape}, and must cover {planes}")
        return result, with_holes(mask, self.mask_fill, layout)


def _shaped(image: Any) -> Any:
    """An array or a tensor as it is, and anything else, such as a Pillow image, as an array."""
    return image if hasattr(image, "ndim") else np.asarray(image)


def _without_channels(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    return (*shape[:-1],) if layout == "NHWC" else (*shape[:-3], *shape[-2:])
