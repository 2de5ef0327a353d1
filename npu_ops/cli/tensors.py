"""From the names on a command line to a call's tensors, and from its result to files."""

from pathlib import Path

import numpy as np

from npu_ops.cli.calls import Call
from npu_ops.cli.files import check_writable, is_array_file, read_array, write_array
from npu_ops.cli.pictures import Picture, picture_format, read_picture, write_picture
from npu_ops.hardware.formats import F32, Array
from npu_ops.operators.arguments import MIN_PICTURE_SIDE


class CallFiles:
    """For an operator that has a layout, a picture is one float32 image in that layout."""

    def __init__(self, call: Call) -> None:
        self._takes_pictures = "layout" in call.options
        self._channels_first = str(call.options.get("layout")).upper() != "NHWC"
        # Only pooling asks: a weight says which axis has the channels, and dropout has them last.
        self._lacks_layout = not call.options.get("layout", True) and [*call.tensors] == ["x"]
        self._picture: Picture | None = None

    def read(self, path: Path) -> Array:
        if is_array_file(path) or not self._takes_pictures:
            array = read_array(path)
            if self._lacks_layout and _may_be_grey_picture(array):
                raise ValueError(
                    f"{path} has shape {array.shape}, which may be a grey picture with its "
                    "channels last, or narrow planes; pass --layout NHWC or --layout NCHW"
                )
            return array
        self._picture = read_picture(path)
        pixels = self._picture.pixels.astype(F32)
        return np.moveaxis(pixels, -1, 0) if self._channels_first else pixels

    def check_output(self, path: Path) -> None:
        check_writable(path)
        if is_array_file(path):
            return
        if not self._takes_pictures:
            raise ValueError(f"cannot write {path}: this operator writes .npy files")
        picture_format(path)

    def write(self, path: Path, result: Array) -> None:
        """A picture is stored as the input picture was, or else with eight bits a channel."""
        if is_array_file(path):
            write_array(path, result)
            return
        if result.ndim == 4 and len(result) == 1:
            result = result[0]
        pixels = np.moveaxis(result, -3, -1) if self._channels_first else result
        source = self._picture or Picture(pixels)
        # A convolution may change the channels, which the colour profile was for.
        if source.pixels.shape[-1] != pixels.shape[-1]:
            source = source._replace(icc_profile=None)
        write_picture(path, source._replace(pixels=pixels))


def _may_be_grey_picture(array: Array) -> bool:
    is_grey = array.ndim in (3, 4) and array.shape[-1] <= 2  # with or without alpha
    return is_grey and min(array.shape[-3:-1]) >= MIN_PICTURE_SIDE
