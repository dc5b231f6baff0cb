"""What a compiler makes of one compile: named files."""

import io
import json
from collections.abc import Mapping
from typing import NamedTuple

from aot.base.codec import from_json
from aot.base.digests import canonical
from aot.formats import upgrade

Files = Mapping[str, bytes]


class Artifact(NamedTuple):
    files: Files
    seconds: float  # that the compile took


def join(files: Files) -> bytes:
    """Return a line of JSON with each file's size, and then their contents in order of name."""
    sizes = canonical({name: len(data) for name, data in files.items()})
    return b"".join([sizes, b"\n", *(files[name] for name in sorted(files))])


def split(data: bytes) -> Files:
    """Undo `join`. Raises one of `codec.MALFORMED` if the parts do not add up."""
    rest = io.BytesIO(data)
    header = json.loads(rest.readline())
    if isinstance(header, list):
        return upgrade.lowered(header, rest.read())
    sizes = from_json(dict[str, int], header)
    if rest.tell() + sum(sizes.values()) != len(data):
        raise ValueError("its files do not add up")
    return {name: rest.read(size) for name, size in sizes.items()}
