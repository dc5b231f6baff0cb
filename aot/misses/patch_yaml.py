"""Render a manifest patch as YAML."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aot.formats.manifest_summary import ManifestSummary, Rule, excludes
from aot.misses.manifest_editor import ManifestEditor
from aot.model.groups import Group, nest
from aot.model.labels import Label, spell
from aot.model.spec import Signature

_TENSOR_DEFAULTS = {"layout": "row", "align": 16, "out": False}
_PLAIN = re.compile(r"\$?[A-Za-z_][\w.]*", re.ASCII)
_WORDS = ("null", "true", "false", "yes", "no", "on", "off")


def render_patch(editor: ManifestEditor, *, whole: bool) -> str:
    """The keys that the editor has changed.

    With `whole`, `matrix` and `args` have all their entries. Otherwise they have the changed ones.
    """
    old, new, kernel = editor.original, editor.manifest, editor.released.kernel
    lines, built = [f"arch: {_yaml(new.arch)}"] * (new.arch != old.arch), kernel.axes
    if axes := [name for name, own in new.matrix.items() if own is not old.matrix.get(name)]:
        # A summary's keys are sorted, so the kernel gives the order of the axes.
        lines += matrix_lines(new, {**built, **new.matrix} if whole else axes)
    if editor.wanted_points:
        every: Rule = {"arch": [*new.arch], **built}
        every |= {axis: [v.label for v in new.matrix[axis]] for axis in built if axis in new.matrix}
        rules = new.exclude
        for point in editor.wanted_points:
            rules = [piece for rule in rules for piece in _without(rule, point, every)]
        short = ({axis: v[0] if len(v) == 1 else v for axis, v in rule.items()} for rule in rules)
        lines += _list("exclude", list(map(_yaml, short)))
    if new.args != old.args:
        changed = {name: keys for name, keys in new.args.items() if whole or keys != old.args[name]}
        lines += args_lines(changed, editor.released.distinct[0].signature)
    if new.require != old.require:
        lines += _list("require", new.require)
    lines += [f"offsets: {new.offsets}"] * bool(new.offsets)
    return "\n".join(lines)


def matrix_lines(manifest: ManifestSummary, axes: Iterable[str]) -> Iterator[str]:
    yield "matrix:"
    for axis in axes:
        if (values := manifest.matrix.get(axis)) is None:
            yield f"  # Keep your own entry for {axis} here: the release does not hold its text."
        elif manifest.is_labelled(axis):
            yield f"  {_yaml(axis)}:"
            yield from (f"    {_yaml(v.label)}: {_yaml(v.value)}" for v in values)
        else:
            yield f"  {_yaml(axis)}: {_yaml([v.value for v in values])}"


def args_lines(args: Mapping[str, Any], signature: Signature) -> Iterator[str]:
    """Write these entries of a summary's `args`, in the order that `signature` has them."""
    order = nest((arg.name, None) for arg in signature.declared)
    yield "args:"
    yield from (f"  {_yaml(n)}: {_yaml(_argument(args[n], order[n]))}" for n in order if n in args)


def _argument(written: Any, members: Group | None) -> Any:
    if members and isinstance(written, list):
        return list(map(_argument, written, members.values()))
    if not isinstance(written, dict):
        return written
    if members:
        return {name: _argument(written[name], own) for name, own in members.items()}
    # `strides` stands in for `layout`.
    given = {**written, "layout": "row"} if "strides" in written else written
    keys = [*(key for key in ("dtype", "shape", *_TENSOR_DEFAULTS) if key in given), *given]
    return {key: given[key] for key in keys if given[key] != _TENSOR_DEFAULTS.get(key)}


def _without(rule: Rule, point: Mapping[str, Label], every: Rule) -> Iterator[Rule]:
    """Split `rule` into rules that cover all that it did, except for `point`."""
    if not excludes(rule, point):
        yield rule
        return
    for axis, labels in every.items():
        if others := [v for v in rule.get(axis, labels) if spell(v) != spell(point[axis])]:
            yield {**rule, axis: others}
            rule = {**rule, axis: [point[axis]]}


def _list(key: str, items: list[str]) -> list[str]:
    return [f"{key}:", *(f"  - {item}" for item in items)] if items else [f"{key}: []"]


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(v)}" for key, v in value.items()) + "}"
    if isinstance(value, str) and (value.lower() in _WORDS or not _PLAIN.fullmatch(value)):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    return spell(value)
