"""Name the inputs that tell a compile from the most similar of others.

Inputs are the fields of its key, whose names are identifiers, and what its compiler could say of
the call, whose names are phrases such as `argument x`.
"""

from collections.abc import Mapping, Sequence

_LABELS = {
    "ir": "the traced IR",
    "signature": "the TVM-FFI signature",
    "dsl": "the toolchain's DSL",
    "tvm_ffi": "the toolchain's tvm-ffi",
    "gpu": "the GPU model",
    "arguments": "the tuner's key",
    "triton": "the toolchain's Triton",
    "host": "the host compiler",
    "files": "a file that it reads",
    "headers": "a header of the toolkit or the system",
    "variables": "an option from nvcc's variables",
    "paths": "the path of a source that has `__FILE__` or line information",
    "probes": "a header that it looks for",
    "packages": "the set of installed packages",
    "version": "the compiler's version",
}
# These follow from the other inputs, so they are named only if nothing else differs.
_DERIVED = ("ir", "pipeline", "signature", "options", "candidates", "command", "files")
_MOST_NAMED = 4


def difference(this: Mapping[str, str], candidates: Sequence[Mapping[str, str]]) -> str:
    """Return what tells `this` from the most similar of `candidates`, which has at least one."""
    nearest = min(candidates, key=lambda one: len(differences(one, this)))
    names = differences(nearest, this)
    names = [name for name in names if name not in _DERIVED] or names
    # Those that show their values come first.
    named = sorted((_phrase(name, nearest, this) for name in names), key=_is_vague)
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    return "; ".join(named) or "its key differs"


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return the names of the inputs that differ. A phrase counts only if both have it."""
    return [
        name
        for name in sorted({*new, *old})
        if old.get(name) != new.get(name) and (" " not in name or (name in old and name in new))
    ]


def tell_apart(kernels: Sequence[tuple[str, Mapping[str, str]]]) -> list[dict[str, str]]:
    """Return, for each name and its inputs, the few that set it apart from its namesakes."""
    groups: dict[str, list[Mapping[str, str]]] = {}
    for kernel, inputs in kernels:
        groups.setdefault(kernel, []).append(inputs)
    names = {kernel: _varying(group) for kernel, group in groups.items()}
    return [
        {short: _brief(inputs[name]) for short, name in names[kernel].items() if name in inputs}
        for kernel, inputs in kernels
    ]


def _varying(group: list[Mapping[str, str]]) -> dict[str, str]:
    """Return the names of the inputs that tell most of `group` apart, by their short forms."""
    columns = {
        name: [one.get(name, "") for one in group] for name in {n for one in group for n in one}
    }
    hashed = {name for name, own in columns.items() if any(one[:1] == "#" for one in own)}
    kept: dict[str, str] = {}
    rows: list[tuple[str, ...]] = [()] * len(group)
    for name in sorted(columns, key=lambda name: (name in _DERIVED, name in hashed, name)):
        finer = [(*row, value) for row, value in zip(rows, columns[name], strict=True)]
        is_readable = name not in hashed and len(kept) < _MOST_NAMED and len({*columns[name]}) > 1
        if is_readable or len({*finer}) > len({*rows}):
            short = name.rpartition(" ")[2]
            kept[name if short in kept else short], rows = name, finer
    return kept


def _brief(value: str) -> str:
    return value[:9] if value.startswith("#") else value


def label(name: str) -> str:
    if " " in name:
        return name
    kind, _, which = name.partition(".")
    return f"{kind} file {which}" if which else _LABELS.get(name, f"the {name}")


def _phrase(name: str, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    was, now = old.get(name, "absent"), new.get(name, "absent")
    if "#" in was + now or name in _DERIVED:
        return f"{label(name)} differs"
    return f"{label(name)} is {now}, and was {was}"


def _is_vague(phrase: str) -> bool:
    return phrase.endswith(" differs")
