"""Whole convolutional networks in int8 and bf16, on one image, with random weights."""

import tempfile
import warnings
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from npu_ops.bench.roofline import INT8_PEAK
from npu_ops.bench.targets import milliseconds
from npu_ops.bench.workload import Call, Case, Workload, values
from npu_ops.bench.workloads.networks import tuned_network
from npu_ops.hardware.formats import BF16, F32


@cache
def _quantised(builder: str, side: int) -> bytes:
    """As ONNX Runtime's quantiser writes it: uint8 activations, and a scale for each filter."""
    import onnx
    import torch
    from onnxruntime import quantization

    from npu_ops.torch import models, vision_models

    torch.manual_seed(0)  # The weights decide the scales, and those the commands.
    image = values((1, 3, side, side), F32)
    model = models.as_onnx(getattr(vision_models, builder)().eval(), torch.from_numpy(image))
    images: Any = SimpleNamespace(get_next=partial(next, iter([{"x": image}]), None))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, unsigned = Path(folder, "model.onnx"), quantization.QuantType.QUInt8
        quantization.quant_pre_process(onnx.load_from_string(model), path, skip_symbolic_shape=True)
        quantization.quantize_static(path, path, images, per_channel=True, activation_type=unsigned)
        return path.read_bytes()


def _int8(name: str, builder: str, side: int, npu1: float | None, npu2: float | None) -> Workload:
    def prepare() -> Case:
        import onnxruntime

        from npu_ops.onnx import InferenceSession

        model, feed = _quantised(builder, side), {"x": values((1, 3, side, side), F32)}

        def on_cpu() -> Call:
            return partial(onnxruntime.InferenceSession(model).run, None, feed)

        call = partial(InferenceSession(model, placement="array").run, None, feed)
        call()  # The first call packs the weights.
        return Case(call, on_cpu)

    return Workload(f"vision/{name}-int8", prepare, [milliseconds(npu1, npu2)], peak=INT8_PEAK)


def _bf16(name: str, builder: str, side: int, npu2: float | None = None) -> Workload:
    network = tuned_network(name, f"vision_models.{builder}", (1, 3, side, side), BF16)
    return network._replace(name=f"vision/{name}-bf16-fast", targets=[milliseconds(None, npu2)])


_RESNET = "resnet50", "resnet50", 224
_MOBILENET = "mobilenet-v2", "mobilenet_v2", 224
_YOLO = "yolov8n", "yolov8n", 640
_IN_INT8 = _int8(*_RESNET, 5.3, 3.5), _int8(*_MOBILENET, 2, None), _int8(*_YOLO, 6.3, None)
_IN_BF16 = _bf16(*_RESNET, 5), _bf16(*_MOBILENET), _bf16(*_YOLO)
# PyTorch and ONNX Runtime are extras.
WORKLOADS = (*_IN_INT8 * bool(find_spec("onnxruntime")), *_IN_BF16) if find_spec("torch") else ()
