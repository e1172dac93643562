"""What a site file says of each tag, looked up by id or by glob."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from firstpath.core.types import Mount
from firstpath.site.schema import Tag

Value = TypeVar("Value")


class ByTag(Mapping[str, Value]):
    """Values by tag. A key may be a glob, with * and ?; an exact id comes first, and then the first glob that fits.

    What the glob's first * stands for replaces a * in a name, or in a mount's body. Iteration gives the keys as listed.
    """

    def __init__(self, entries: Mapping[str, Value]) -> None:
        self._entries = dict(entries)
        self._globs = [(_compile(key), value) for key, value in entries.items() if "*" in key or "?" in key]

    def __getitem__(self, tag: str) -> Value:
        if tag in self._entries:
            return self._entries[tag]
        for glob, value in self._globs:
            if found := glob.fullmatch(tag):
                return _fill(value, found[1]) if glob.groups else value
        raise KeyError(tag)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"ByTag({self._entries})"


def _compile(glob: str) -> re.Pattern[str]:
    """Every * but the last takes the least that it can and keeps it, so that matching never backtracks far."""
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in glob.split("*"))
    middle = "".join(f"(?>(.*?){part})" for part in rest[:-1])
    return re.compile(first + middle + (f"(.*){rest[-1]}" if rest else ""), re.DOTALL)


def _fill(value: Value, text: str) -> Value:
    if isinstance(value, Mount):
        return replace(value, body=value.body.replace("*", text, 1))
    return value.replace("*", text, 1) if isinstance(value, str) else value  # type: ignore[return-value]


def tag_names(tags: Sequence[Tag]) -> ByTag[str]:
    """The names to show."""
    return ByTag(_by_id(tags, lambda tag: _spelt(tag, tag.name) if tag.name else None))


def tag_mounts(tags: Sequence[Tag]) -> ByTag[Mount]:
    """The tags on bodies. One with a mount or a sensor, and no `body`, is a body by itself."""

    def mounts(tag: Tag) -> list[Mount] | None:
        if not tag.has_pose():
            return None
        return [Mount(body, tag.mount or (0.0, 0.0, 0.0)) for body in _spelt(tag, tag.body or tag.id)]

    return ByTag(_by_id(tags, mounts))


def known_heights(tags: Sequence[Tag]) -> ByTag[float]:
    """Heights above the floor. That of a body's origin is found under the body's name, and under each of its tags."""

    def keeps_height(tag: Tag) -> bool:
        return "height" in tag.model_fields_set and tag.motion != "drone" and all(len(p) == 2 for p in tag.path)

    bodies = {
        body: tag.height for tag in reversed(tags) if tag.body and keeps_height(tag) for body in _spelt(tag, tag.body)
    }

    def heights(tag: Tag) -> list[float] | None:
        height = tag.height if keeps_height(tag) else bodies.get(_spelt(tag, tag.body)[0]) if tag.body else None
        return None if height is None else [height] * len(_spelt(tag, tag.id))

    # A body's glob comes first, since its tags' names tend to match that of a catch-all listed after them.
    return ByTag(bodies | _by_id(tags, heights))


def _spelt(tag: Tag, text: str) -> list[str]:
    """A glob stands for all of a scenario's copies at once; otherwise each is numbered."""
    return [text] if "*" in tag.id or tag.count == 1 else tag.numbered(text)


def _by_id(tags: Sequence[Tag], values: Callable[[Tag], list[Value] | None]) -> dict[str, Value]:
    return {
        name: value
        for tag in tags
        if (given := values(tag)) is not None
        for name, value in zip(_spelt(tag, tag.id), given, strict=True)
    }
