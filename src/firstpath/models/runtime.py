"""ONNX Runtime, set up the same way for every network."""

from typing import Any


def open_graph(graph: bytes) -> Any:
    """An inference session on one thread: callers spread tags or jobs over the cores themselves."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures reach the user as exceptions, not as a log too
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
