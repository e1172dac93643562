"""PyTorch to ONNX, so that a trained model runs where PyTorch is not installed."""

import io
import warnings
from collections.abc import Mapping, Sequence

import torch

OPSET = 17


def to_onnx(
    network: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]] | None = None,
) -> bytes:
    """Trace a network, with dropout off, on example `inputs` given in the order of its arguments.

    Axis 0 of every input and output may have any length; `free_axes` gives other axes instead, by tensor name.
    """
    axes = {name: list((free_axes or {}).get(name, [0])) for name in (*inputs, *outputs)}
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer warns of every recurrent layer, and of its own deprecation
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {axis: f"{name}_{axis}" for axis in free} for name, free in axes.items()},
            opset_version=OPSET,
            dynamo=False,  # the newer exporter needs another package and unrolls recurrent layers
        )
    return graph.getvalue()
