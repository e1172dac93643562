"""The link network in PyTorch: its layers, its loss, and the way to and from a model file."""

import math
from typing import Self

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from firstpath.core.types import COMPONENTS, Array, Ranges
from firstpath.learn.export import to_onnx
from firstpath.models.file import ModelFile
from firstpath.models.noise.features import CIR_FEATURES, FEATURES, HAS_CIR, cir_features, link_features, no_history
from firstpath.models.noise.link import CIR_CODE, KIND

HIDDEN = 24
OUTLIER_DENSITY = 0.002  # per m; gross errors are the tracker's to reject, not the network's to fit
LEAST_DEVIATION = 0.02  # m


class LinkLstm(nn.Module):
    def __init__(self, hidden: int = HIDDEN) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(CIR_FEATURES, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, CIR_CODE)
        )
        self.reader = nn.Sequential(nn.Linear(FEATURES + CIR_CODE, 32), nn.ReLU())
        self.lstm = nn.LSTM(32, hidden)
        self.head = nn.Sequential(nn.Linear(32 + hidden, 32), nn.ReLU(), nn.Linear(32, 3 * COMPONENTS))
        self.register_buffer("scales", torch.tensor([0.06, 0.2, 0.6]), persistent=False)  # m, of each component

    def mixture(self, read: Tensor, remembered: Tensor) -> Tensor:
        """(steps, links, 3 COMPONENTS): weights, means in m, deviations in m."""
        logits, shifts, spreads = self.head(torch.cat([read, remembered], dim=-1)).split(COMPONENTS, dim=-1)
        scales = self.get_buffer("scales")
        deviations = LEAST_DEVIATION + scales * spreads.clamp(max=3.0).exp()
        return torch.cat([logits.softmax(dim=-1), shifts * (0.1 + scales) + (scales - 0.06), deviations], dim=-1)

    def forward(self, features: Tensor, cir: Tensor | None) -> Tensor:
        """Mixtures of (steps, links, FEATURES) from a blank state, with their (steps, links, CIR_FEATURES)."""
        if cir is None:
            code = features.new_zeros((*features.shape[:2], CIR_CODE))
        else:
            code = self.encoder(cir) * features[..., HAS_CIR, None]
        read = self.reader(torch.cat([features, code], dim=-1))
        return self.mixture(read, self.lstm(read)[0])

    def to_file(self) -> ModelFile:
        hidden, steps = self.lstm.hidden_size, _Steps(self.cpu())
        inputs = {
            "inputs": torch.zeros(3, 2, FEATURES + CIR_CODE),
            "hidden": torch.zeros(1, 2, hidden),
            "cell": torch.zeros(1, 2, hidden),
        }
        axes = {"inputs": [0, 1], "mixture": [0, 1], **{name: [1] for name in ("hidden", "cell", "h", "c")}}
        graphs = {
            "link": _with_lengths(to_onnx(steps, inputs, ["mixture", "h", "c"], axes)),
            "encoder": to_onnx(self.encoder, {"cir": torch.zeros(2, CIR_FEATURES)}, ["code"]),
        }
        weights = {f"link.{name}": value.numpy().copy() for name, value in self.state_dict().items()}
        return ModelFile(KIND, {"hidden": hidden}, weights, graphs)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        network = cls(int(file.settings["hidden"]))
        network.load_state_dict({name: torch.tensor(file.arrays[f"link.{name}"]) for name in network.state_dict()})
        return network


class _Steps(nn.Module):
    """The form that runs without PyTorch: with each link's state passed in and out."""

    def __init__(self, network: LinkLstm) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        read = self.network.reader(inputs)
        remembered, (hidden, cell) = self.network.lstm(read, (hidden, cell))
        return self.network.mixture(read, remembered), hidden, cell


def _with_lengths(graph: bytes) -> bytes:
    """Let links of differing lengths share a call, through the ONNX LSTM's own `sequence_lens` input."""
    model = onnx.load_from_string(graph)
    model.graph.input.append(onnx.helper.make_tensor_value_info("lengths", onnx.TensorProto.INT32, ["links"]))
    next(node for node in model.graph.node if node.op_type == "LSTM").input[4] = "lengths"
    return model.SerializeToString()


def surprise(mixture: Tensor, error: Tensor) -> Tensor:
    """The negative log likelihood of each error."""
    weights, means, deviations = mixture.split(COMPONENTS, dim=-1)
    parts = weights / deviations * (-0.5 * ((error[..., None] - means) / deviations) ** 2).clamp(min=-40).exp()
    return -(parts.sum(dim=-1) / math.sqrt(2 * math.pi) + OUTLIER_DENSITY).log()


def window_inputs(ranges: Ranges, steps: int) -> tuple[Tensor, Tensor | None]:
    """The network's inputs for rows that are (steps, windows) flattened. Each window is a link's first."""
    windows = len(ranges) // steps
    features = link_features(ranges, np.tile(np.arange(windows), steps), no_history(windows))
    cir: Array | None = None
    if found := cir_features(ranges):
        cir, features[:, HAS_CIR] = found
    shaped = torch.from_numpy(features).view(steps, windows, -1)
    return shaped, None if cir is None else torch.from_numpy(cir).view(steps, windows, -1)
