"""Labels: the names of an axis's values, as manifests, callers and messages spell them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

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


def parse_label(label: Label) -> Any:
    """The value that a label stands for, which is a list for a label such as "[2, 0, 1]"."""
    return json.loads(spell(label)) if re.fullmatch(r"\[\d+(, \d+)*\]", spell(label)) else label


def spell_variant(kernel: str, arch: str, labels: Mapping[str, Label], platform: str | None) -> str:
    """Name a variant in a message, as in `scale sm_90a dtype=float16 for x86_64-cu12`."""
    name = f"{kernel} {arch} {spell_point(labels)}".rstrip()
    return f"{name} for {platform}" if platform else name


def spell_point(labels: Mapping[str, Label]) -> str:
    return " ".join(f"{axis}={spell(label)}" for axis, label in labels.items())


def find_label(labels: Sequence[Label], value: object) -> int | None:
    """The position of the label that `value` names, in any common spelling, or None.

    The label that is spelt like it comes first, and then an equal number of the same sign.

    >>> [find_label([False, 0.0, -0.0], value) for value in (-0.0, 0, False, 1)]
    [2, 1, 0, None]
    """
    return LabelIndex(labels).find(value)


class LabelIndex:
    """The labels of an axis, for many searches like `find_label`'s."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.spellings: dict[str, int] = {}
        self._numbers: dict[tuple[object, bool], int] = {}  # by value, and by having a minus sign
        for index, label in sorted(enumerate(labels), key=lambda pair: isinstance(pair[1], bool)):
            self._numbers.setdefault((label, spell(label).startswith("-")), index)
        for index, label in enumerate(labels):
            self.spellings.setdefault(spell(label), index)

    def find(self, value: object) -> int | None:
        text = value.__name__ if isinstance(value, type) else spell(value)
        if text in self.spellings:
            return self.spellings[text]
        from aot.model.dtypes import find_dtype  # Most starts of the loader never need the table.

        # NumPy's booleans are no `bool`, and print as Python's do.
        boolean = text.lower() if text in ("True", "False") else None
        for other in (boolean, find_dtype(text), find_layout(text)):
            if other is not None and other in self.spellings:
                return self.spellings[other]
        is_number = isinstance(value, int | float)
        return self._numbers.get((value, text.startswith("-"))) if is_number else None


def has_labels(labels: Mapping[str, Label], chosen: Mapping[str, Label]) -> bool:
    """Whether a variant has the `chosen` labels. They are compared as text, since 1 == True."""
    return all(spell(labels[axis]) == spell(label) for axis, label in chosen.items())
