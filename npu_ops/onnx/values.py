"""Passes values to ONNX Runtime and back, also in the types that NumPy has only from ml_dtypes."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, TypeProto, helper, numpy_helper

from npu_ops.hardware.formats import Array, DType

_LEAST_TRANSPOSED_ELEMENTS = 2**14


def parsed_type(text: str) -> TypeProto:
    """From ONNX Runtime's spelling, such as "seq(map(int64,tensor(float)))"."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(
            TensorProto.DataType.Value(key.upper()), parsed_type(value)
        )
    make = helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto
    return make(parsed_type(inner))


def type_text(kind: TypeProto) -> str:
    """In ONNX Runtime's spelling."""
    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({type_text(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_text(kind.optional_type.elem_type)})"
        case "map_type":
            key = TensorProto.DataType.Name(kind.map_type.key_type).lower()
            return f"map({key},{type_text(kind.map_type.value_type)})"
    return f"tensor({TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"


def type_of(array: Array) -> TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), None)


def needs_ort_value(kind: TypeProto) -> bool:
    """Whether ONNX Runtime cannot turn the type into NumPy's itself."""
    element = kind.tensor_type.elem_type
    return bool(element) and _is_from_ml_dtypes(np.dtype(helper.tensor_dtype_to_np_dtype(element)))


def fed(value: Any, *, as_ort_value: bool) -> Any:
    if not (isinstance(value, np.ndarray) and _is_from_ml_dtypes(value.dtype)):
        value = in_c_order(value) if isinstance(value, np.ndarray) else value
        return (
            ort.OrtValue.ortvalue_from_numpy(np.require(value, None, "C"))
            if as_ort_value
            else value
        )
    # ONNX packs the types of under 8 bits, which then fill only the start of the array.
    tensor = numpy_helper.from_array(value)
    data = tensor.raw_data.ljust(value.nbytes, b"\0")
    packed = np.frombuffer(data, f"u{value.itemsize}").reshape(value.shape)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(packed, tensor.data_type)


def in_c_order(array: Array) -> Array:
    """If it is a large batch of images that lie channels-last, as the array leaves them.

    ONNX Runtime's Transpose takes a sixth of the time of NumPy's copy for bytes, and half for f32.
    """
    if array.ndim != 4 or array.size < _LEAST_TRANSPOSED_ELEMENTS or array.flags.c_contiguous:
        return array
    pixels = array.transpose(0, 2, 3, 1)
    if not pixels.flags.c_contiguous or array.dtype not in (np.int8, np.uint8, np.float32):
        return array
    planes: Array = _transposer(array.dtype).run(None, {"x": pixels})[0]
    return planes


@cache
def _transposer(dtype: DType) -> ort.InferenceSession:
    node = helper.make_node("Transpose", ["x"], ["y"], perm=(0, 3, 1, 2))
    x, y = (helper.make_value_info(name, type_of(np.empty(0, dtype))) for name in "xy")
    graph, opset = helper.make_graph([node], "planes", [x], [y]), helper.make_opsetid("", 13)
    model = helper.make_model(graph, ir_version=7, opset_imports=[opset])
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def fetched(value: ort.OrtValue) -> Any:
    if not _is_from_ml_dtypes(np.dtype(helper.tensor_dtype_to_np_dtype(value.element_type()))):
        return value.numpy()
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return numpy_helper.to_array(tensor)


def _is_from_ml_dtypes(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"
