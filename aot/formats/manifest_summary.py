"""The part of a manifest that a release stores, so that a miss can be turned into a patch.

`aot.manifest.summary` writes it, in a normal form that comments and spelling do not affect.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aot.model import conditions
from aot.model.conditions import Term
from aot.model.labels import Label, spell

FORMAT = 1

# An axis, followed by the keys of a part of its value: ("tile", "m") is `$tile.m`.
AxisPath = tuple[str, ...]
# A rule of `exclude`: the labels that it covers on each axis that it names, "arch" included.
Rule = dict[str, list[Label]]


class AxisValue(NamedTuple):
    label: Label
    value: Any


@dataclass(frozen=True)
class ManifestSummary:
    """The manifest's keys that decide which calls are served. `$axis` references are kept."""

    arch: list[str]
    # An `expr` kernel's axis is left out if it maps labels to free text, which has no normal form.
    matrix: dict[str, list[AxisValue]] = field(default_factory=dict)
    exclude: list[Rule] = field(default_factory=list)
    args: Any = field(default_factory=dict)  # a mapping, or a reference such as "$form.args"
    require: list[str] = field(default_factory=list)
    # The parsed form of each expression in `args` and `require`, with names such as "$tile.m".
    terms: dict[str, Term] = field(default_factory=dict)
    offsets: str | None = None  # only a patch sets this

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> "ManifestSummary | None":
        """None if the release has no summary, or has one in a newer format."""
        if data is None or data["format"] > FORMAT:
            return None
        matrix = {
            axis: [AxisValue(label, _decode(value)) for label, value in values]
            for axis, values in data["matrix"].items()
        }
        keys = "arch", "exclude", "args", "require"
        terms = {text: conditions.from_json(term) for text, term in data["terms"].items()}
        return cls(matrix=matrix, terms=terms, **{key: data[key] for key in keys})

    def is_labelled(self, axis: str) -> bool:
        """Whether the axis is a mapping from labels to values, and not a list."""
        return any(spell(label) != spell(value) for label, value in self.matrix[axis])

    def lookup(self, name: str) -> tuple[Any, AxisPath | None]:
        """What `args` says of a field such as `x.shape[1]`, and the axis value that supplies it."""
        written, keys = self.args, field_keys(name)
        while keys and isinstance(written, dict | list):
            written = part(written, [keys.pop(0)])
        if isinstance(written, str) and re.fullmatch(r"\$[\w.]+", written):
            return written, (*axis_path(written), *keys)
        return written, None


def excludes(rule: Rule, point: Mapping[str, Label]) -> bool:
    """A rule that names an axis of `tune` removes only candidates, so it excludes no point."""
    return all(axis in point and spell(point[axis]) in map(spell, rule[axis]) for axis in rule)


def field_keys(name: str) -> list[str]:
    """Split `x.shape[1]` into its keys."""
    return re.findall(r"\w+", name)


def axis_path(reference: str) -> AxisPath:
    return tuple(reference[1:].split("."))


def part(value: Any, keys: Sequence[str]) -> Any:
    """The part of `value` under `keys`, or None. A scalar counts as a list of one item."""
    for key in keys:
        value = value if isinstance(value, dict | list) else [value]
        items = value.items() if isinstance(value, dict) else enumerate(value)
        value = next((item for own, item in items if str(own) == key), None)
    return value


def with_part(value: Any, keys: Sequence[str], new: Any) -> Any:
    """A copy of `value` in which the part under `keys` is `new`. Number keys stay numbers."""
    if not keys or not isinstance(value, dict | list):
        return new
    existing = value if isinstance(value, dict) else range(len(value))
    key: Any = next((own for own in existing if str(own) == keys[0]), keys[0])
    changed = value.copy()
    changed[key] = with_part(part(value, keys[:1]), keys[1:], new)
    return changed


def _decode(value: Any) -> Any:
    """Turn a value that is encoded as in `Variant.values` into what a manifest would write."""
    match value:
        case {"map": pairs}:
            return {key: _decode(item) for key, item in pairs}
        case {"dtype": plain} | {"function": plain}:
            return plain
        case {"float": text}:
            return float(text)
        case list():
            return [_decode(item) for item in value]
    return value
