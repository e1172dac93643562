"""Whole JSON, YAML and TOML files, and positions by id, as records."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.formats.tables.names import ANCHORS, Kind, find_columns, plain

DOCUMENTS = (".json", ".yaml", ".yml", ".toml")
_PLACES = ("position", "pos", "at", "xyz", "coordinates", "coords", "location")


def load_document(data: bytes, suffix: str) -> Any:
    """Numbers stay text where the format allows, so that the id 0010 is not read as 8."""
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return _once_each(self.construct_pairs(node, deep))

    try:
        text = data.decode(errors="backslashreplace")
        if suffix in (".yaml", ".yml"):
            document = yaml.load(text, Loader)
        elif suffix == ".toml":
            document = tomllib.loads(text)
        else:
            document = json.loads(text, parse_float=str, parse_int=str, object_pairs_hook=_once_each)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise FirstpathError(f"this is not valid {suffix[1:].upper()}: {' '.join(str(error).split())[:200]}") from None
    if not isinstance(document, dict | list) or not document:
        raise FirstpathError("this holds no entries: it must be a list or a mapping")
    return document


def _once_each(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """The libraries would keep the last of a repeated key, and so drop an anchor silently."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(str(key), value) != value:
            raise FirstpathError(f"{key} is listed twice, with different values")
    return mapping


def as_columns(source: Any, kind: Kind) -> Any:
    """What `memory_table` takes, from arrays, nested records and mappings of ids to positions."""
    if isinstance(source, Mapping):
        for key, value in source.items():
            if (len(source) == 1 or plain(str(key)) == kind.name) and _is_nested(value):
                return as_columns(value, kind)
        if kind.name == ANCHORS.name and len(find_columns(tuple(map(str, source)), kind)) < 2:
            return [_flat(place) | {"anchor": name} for name, place in source.items()]
    elif isinstance(source, list | tuple) and any(isinstance(row, Mapping) for row in source):
        return [_flat(row) for row in source]
    elif isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and not source.dtype.names):
        return _named_by_count(source if isinstance(source, np.ndarray) else np.array(source, dtype=object), kind)
    return source


def _is_nested(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return any(isinstance(item, Mapping | list) for item in items)


def _flat(record: Any) -> dict[str, Any]:
    """A record, or a bare position, with its position as x, y and z."""
    if isinstance(record, Sequence | np.ndarray) and not isinstance(record, str) and len(record) in (2, 3):
        return dict(zip("xyz", record, strict=False))
    if not isinstance(record, Mapping):
        raise FirstpathError(f"expected a record or a position such as [1.5, 0, 2.4], not {str(record)[:40]!r}")
    place = next((key for key in record if plain(str(key)) in _PLACES), None)
    return (
        dict(record) if place is None else {key: record[key] for key in record if key != place} | _flat(record[place])
    )


def _named_by_count(array: np.ndarray, kind: Kind) -> dict[str, Any]:
    """Anchors that have no ids are numbered from 0."""
    forms = {len(form.split(",")): form.split(",") for form in kind.arrays}
    if "range" in kind.roles and array.ndim == 1 and all(map(np.isscalar, array)):
        array, forms = array[:, None], {1: ["range"]}
    if array.ndim != 2 or array.shape[1] not in forms:
        raise FirstpathError(f"an array needs rows of {' or '.join(kind.arrays)}, but its shape is {array.shape}")
    columns = dict(zip(forms[array.shape[1]], array.T, strict=True))
    if "anchor" in columns and array.dtype.kind == "f" and (columns["anchor"] % 1).any():
        raise FirstpathError("the anchors' column of an array must hold whole numbers; name a wide table's columns")
    return {"anchor": np.arange(len(array))} | columns if "anchor" in kind.roles else columns
