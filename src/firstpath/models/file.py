"""The model file: a zip of one JSON manifest, plain arrays and ONNX graphs. It holds no pickle or other code."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike, atomic_path
from firstpath.core.limits import MAX_MODEL_BYTES
from firstpath.core.types import Array

FORMAT_VERSION = 2
_MANIFEST = "manifest.json"


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model's contents, which the class for its `kind` interprets."""

    kind: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON values
    arrays: Mapping[str, Array] = field(default_factory=dict)
    graphs: Mapping[str, bytes] = field(default_factory=dict)  # serialised ONNX
    version: int = FORMAT_VERSION  # of the file that it was read from

    def write(self, path: PathLike) -> None:
        """Write atomically. The same contents give the same bytes."""
        manifest = {"firstpath_model": FORMAT_VERSION, "kind": self.kind, "settings": self.settings}
        members = {_MANIFEST: json.dumps(manifest, indent=1).encode()}
        members |= {f"{name}.onnx": graph for name, graph in self.graphs.items()}
        for name, array in self.arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
        with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


@contextmanager
def damage_reported(path: PathLike) -> Iterator[None]:
    """Turn whatever a damaged model makes its readers raise into one line."""
    try:
        yield
    except (FirstpathError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # zip, JSON, NumPy and ONNX Runtime share no narrower base
        raise FirstpathError(f"{path} is damaged or is not a firstpath model") from error


def read_model_file(path: PathLike) -> ModelFile:
    """Read a model's contents, with their checksums verified."""
    with damage_reported(path), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
            raise FirstpathError(f"{path} unpacks to more than the limit of {MAX_MODEL_BYTES >> 20} MB")
        manifest = json.loads(archive.read(_MANIFEST))
        if (version := manifest["firstpath_model"]) > FORMAT_VERSION:
            raise FirstpathError(
                f"{path} has format {version}, but this firstpath reads up to {FORMAT_VERSION}: upgrade firstpath"
            )
        members = {name: archive.read(name) for name in archive.namelist()}
        arrays = {
            n[:-4]: np.load(io.BytesIO(data), allow_pickle=False) for n, data in members.items() if n.endswith(".npy")
        }
        graphs = {n[:-5]: data for n, data in members.items() if n.endswith(".onnx")}
        return ModelFile(str(manifest["kind"]), dict(manifest["settings"]), arrays, graphs, version)
