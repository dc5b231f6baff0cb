"""Labels: the names of an axis's values, as manifests, callers and messages spell them."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from aot.dtypes import find_dtype

Label: TypeAlias = str | int | float | bool | None

_LAYOUTS = {
    **dict.fromkeys(("row", "t", "rowmajor"), "row"),
    **dict.fromkeys(("column", "n", "col", "colmajor", "columnmajor"), "column"),
    "strided": "strided",
}


def find_layout(text: str) -> str | None:
    return _LAYOUTS.get(text.strip().lower().replace("_", "").replace("-", ""))


def spell(value: object) -> str:
    """A value as a manifest would write it."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, list | tuple):
        return "[" + ", ".join(spell(item) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {spell(item)}" for key, item in value.items()) + "}"
    return str(value)


def spell_point(labels: Mapping[str, Label]) -> str:
    return " ".join(f"{axis}={spell(label)}" for axis, label in labels.items())


def find_label(labels: Sequence[Label], value: object) -> int | None:
    """The position of the label that `value` names, in any common spelling."""
    text = value.__name__ if isinstance(value, type) else spell(value)
    for index, label in enumerate(labels):
        if type(label) is type(value) and label == value:
            return index
    spellings = (text, find_dtype(text), find_layout(text))
    for index, label in enumerate(labels):
        if spell(label) in spellings or (isinstance(value, int | float) and label == value):
            return index
    return None
