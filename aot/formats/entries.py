"""The entries of the drop-in cache, as checksummed values under `cache/jit/1/`.

code/KEY       the files of one compile
kernels/NAME   for one kernel, the inputs of recent compiles, which explain a miss
bundles/KEY    the keys that a process asked for after KEY, so that the next can fetch them ahead
"""

from typing import Any, NamedTuple

from aot.base.codec import check_format, decoding, from_json, to_json
from aot.formats import artifact, checksummed, upgrade
from aot.formats.artifact import Artifact

VERSION = 2


class Compile(NamedTuple):
    key: str
    inputs: dict[str, str]


def code_key(key: str) -> str:
    return f"cache/jit/1/code/{key}"


def history_key(name: str) -> str:
    return f"cache/jit/1/kernels/{name}"


def bundle_key(first: str) -> str:
    return f"cache/jit/1/bundles/{first.rpartition('/')[2]}"


def encode_code(key: str, compiler: str, made: Artifact) -> bytes:
    return _encode(key, artifact.join(made.files), compiler=compiler, seconds=made.seconds)


def decode_code(key: str, data: bytes) -> Artifact:
    with decoding(key):
        header, payload = _decode(key, data)
        return Artifact(artifact.split(payload), float(header["seconds"]))


def encode_history(key: str, compiles: list[Compile]) -> bytes:
    return _encode(key, compiles=to_json(compiles))


def decode_history(key: str, data: bytes) -> list[Compile]:
    with decoding(key):
        return from_json(list[Compile], _decode(key, data)[0]["compiles"])


def encode_bundle(key: str, keys: list[str]) -> bytes:
    return _encode(key, keys=keys)


def decode_bundle(key: str, data: bytes) -> list[str]:
    with decoding(key):
        return from_json(list[str], _decode(key, data)[0]["keys"])


def _encode(key: str, payload: bytes = b"", **header: object) -> bytes:
    return checksummed.encode(key, {"version": VERSION, **header}, payload)


def _decode(key: str, data: bytes) -> tuple[dict[str, Any], bytes]:
    header, payload = checksummed.decode(key, data)
    check_format(version := header.get("version", 1), VERSION, key)
    return upgrade.entry(header, payload) if version == 1 else (header, payload)
