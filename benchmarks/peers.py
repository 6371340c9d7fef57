"""Setting up the other libraries, each with xkern's number of threads."""

from typing import Any

import ml_dtypes
import numpy as np

import xkern as xk
from benchmarks import case
from benchmarks.case import Run


def torch() -> Any:
    import torch

    torch.set_num_threads(xk.get_num_threads())
    return torch


def tensor(array: Any) -> Any:
    """A torch tensor over the memory of a NumPy or CuPy array."""
    if case.is_tiny:
        array = xk.to_device(array, "cpu")
    if array.dtype == ml_dtypes.bfloat16:
        return tensor(array.view(np.int16)).view(torch().bfloat16)
    return torch().from_numpy(array) if isinstance(array, np.ndarray) else torch().from_dlpack(array)


def device(name: str) -> str:
    """Where torch runs. It cannot use the emulator of a rehearsal."""
    return "cpu" if case.is_tiny else name


def compiled(function: Any) -> Any:
    """`torch.compile`, afresh: many lambdas share their code, and would exhaust its limit of recompilations."""
    torch().compiler.reset()
    return torch().compile(function, dynamic=False, fullgraph=True, backend="eager" if case.is_tiny else "inductor")


def opencv() -> Any:
    import cv2

    cv2.setNumThreads(xk.get_num_threads())
    return cv2


def numexpr() -> Any:
    import numexpr

    numexpr.set_num_threads(xk.get_num_threads())
    return numexpr


def onnx_node(operator: str, inputs: list[np.ndarray | None], variables: int = 1, **attributes: Any) -> Run:
    """One node in ONNX Runtime. The first `variables` inputs are fed on each call, and the rest are constants."""
    import onnxruntime
    from onnx import helper, numpy_helper

    names = ["" if array is None else f"input{i}" for i, array in enumerate(inputs)]
    fed = dict(zip(names[:variables], inputs, strict=False))
    kinds = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in fed.items()}
    graph = helper.make_graph(
        [helper.make_node(operator, names, ["output"], **attributes)],
        operator,
        [helper.make_tensor_value_info(name, kinds[name], array.shape) for name, array in fed.items()],
        [helper.make_tensor_value_info("output", kinds[names[0]], None)],
        [numpy_helper.from_array(x, name) for name, x in zip(names, inputs, strict=True) if name and name not in fed],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = xk.get_num_threads()
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, fed)[0]


def openvino_node(operator: str, inputs: list[np.ndarray], *constants: Any, **attributes: Any) -> Run:
    """One node in OpenVINO, compiled for these shapes in float32. It reuses its result."""
    import openvino

    parameters = [openvino.opset13.parameter(each.shape, each.dtype) for each in inputs]
    model = openvino.Model([getattr(openvino.opset13, operator)(*parameters, *constants, **attributes)], parameters)
    settings = {"INFERENCE_NUM_THREADS": xk.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.compile_model(model, "CPU", {**settings, "ENABLE_CPU_PINNING": False}).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
