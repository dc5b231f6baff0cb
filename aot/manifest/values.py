"""Read the compile's inputs: entry, compile-time values, environment and sources."""

import ast
import functools
import glob
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from aot.errors import suggest
from aot.manifest import expression
from aot.manifest.nodes import Invalid, Node, Problems, identifier
from aot.model.dtypes import find_dtype
from aot.model.variant import Import

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The build sets these from `arch`; the others would change which code loads.
_FORBIDDEN = re.compile(r"CUTE_DSL_ARCH|AOT_ARCH|CUDA_VISIBLE_DEVICES|PYTHON[A-Z]+|LD_[A-Z_]+")


def read_import(node: Node, field: str, folder: Path) -> Import:
    expected = "file.py:name or package.module:name"
    target = Import.parse(node.string(field, expected).replace("\\", "/"))
    dotted = target.name if target.is_file else f"{target.source}.{target.name}"
    if not all(word.isidentifier() for word in dotted.split(".")):
        raise node.wrong(field, expected)
    if not target.is_file:
        return target
    source = _relative(target.source, node, field)
    path = Path(os.path.normpath(folder / source))
    try:
        names = _defined_names(path.read_bytes())
    except OSError as error:
        nearby = [os.path.relpath(other, folder) for other in sorted(path.parent.glob("*.py"))]
        hint = suggest(source, nearby) if nearby else "Paths are relative to the manifest."
        raise Invalid(node.line, field, f"cannot read {source}: {error.strerror}. {hint}") from None
    except (SyntaxError, ValueError) as error:
        place = f"{source}:{getattr(error, 'lineno', None) or 1}"
        message = f"{place} is not valid Python: {getattr(error, 'msg', error)}. Correct it."
        raise Invalid(node.line, field, message) from None
    first = target.name.partition(".")[0]
    if first not in names and not {"*", "__getattr__", "globals"} & names:
        message = f"{source} defines no {first!r}."
        raise Invalid(node.line, field, f"{message} {suggest(first, sorted(names))}")
    return replace(target, source=source)


@functools.lru_cache(maxsize=16)
def _defined_names(source: bytes) -> frozenset[str]:
    try:
        pending: list[ast.AST] = [ast.parse(source)]
    except (RecursionError, MemoryError):  # It is nested too deeply to tell. The compile will.
        return frozenset("*")
    names = set()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store) or node.id == "globals":
                names.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return frozenset(names)


def _relative(path: str, node: Node, field: str) -> str:
    if os.path.isabs(path) or "\0" in path:
        message = f"{path!r} would tie the build to one machine. Make it relative to the manifest."
        raise Invalid(node.line, field, message)
    return os.path.normpath(path)


def read_recorded(node: Node, folder: Path) -> Import:
    """The record file that is a kernel's entry. It has no name inside the file."""
    source = _relative(
        node.string("recorded", "a record file").replace("\\", "/"), node, "recorded"
    )
    if not os.path.isfile(os.path.normpath(folder / source)):
        message = f"{source} is no file. `aot init --from` writes one beside each manifest."
        raise Invalid(node.line, "recorded", message)
    return Import(source, "")


def read_value(node: Node, field: str, folder: Path, problems: Problems) -> Any:
    """A compile-time value, encoded as `Variant.values` describes."""
    value = node.value
    if isinstance(value, list):
        return [read_value(item, field, folder, problems) for item in value]
    if isinstance(value, dict):
        if list(value) == ["import"]:
            return {"import": str(read_import(value["import"], f"{field}.import", folder))}
        if expression.is_function(node):
            return {"function": expression.read_function(node, field, problems)}
        items: dict[Any, Any] = {}
        for text, item in value.items():
            key, place = item.key.value, f"{field}.{text}"
            if isinstance(key, float) and not math.isfinite(key):
                message = "a key must be finite. Write a large number, or put it in quotes."
                raise Invalid(item.key_line, place, message)
            if key in items:
                message = "in Python, this key equals an earlier one. Keep one, or quote them."
                raise Invalid(item.key_line, place, message)
            items[key] = read_value(item, place, folder, problems)
        return {"map": [list(pair) for pair in items.items()]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str) and (dtype := find_dtype(value, expected=False)):
        return {"dtype": dtype}
    return value


def imports_in(value: Any) -> Iterator[Import]:
    if isinstance(value, dict) and "import" in value:
        yield Import.parse(value["import"])
    elif isinstance(value, dict) and "function" in value:
        yield expression.FUNCTION
    elif isinstance(value, dict | list):
        for item in value.get("map", ()) if isinstance(value, dict) else value:
            yield from imports_in(item)


def read_params(node: Node, folder: Path, problems: Problems) -> dict[str, Any]:
    params = {}
    for name, item in node.mapping("params", "a mapping from names to values").items():
        with problems.catching():
            identifier(name, item.key_line, f"params.{name}")
            if isinstance(item.value, dict) and "expr" in item.value:
                # Only here is it surely meant as a function: an axis's value may be any mapping.
                function = expression.read_function(item, f"params.{name}", problems)
                params[name] = {"function": function}
            else:
                params[name] = read_value(item, f"params.{name}", folder, problems)
    return params


def read_pick(node: Node) -> str | int | None:
    """Which of a capture's compiles to export."""
    value = node.value
    if value is None or (type(value) is int and value > 0):
        return value
    if isinstance(value, str) and value.isidentifier():
        return value
    raise node.wrong("pick", "the name of a compiled function or class, or its number from 1")


def read_env(node: Node, problems: Problems) -> dict[str, str]:
    env = {}
    for name, item in node.mapping("env", "a mapping from variable names to text").items():
        with problems.catching():
            field = f"env.{name}"
            if not _VARIABLE.fullmatch(name):
                message = "this is no variable name. Use letters, digits and underscores."
                raise Invalid(item.key_line, field, message)
            if _FORBIDDEN.fullmatch(name):
                message = "the build sets this itself, from `arch` and the toolchain. Remove it."
                raise Invalid(item.key_line, field, message)
            if not item.is_scalar or "\0" in item.text:
                raise item.wrong(field, "text or a number")
            env[name] = item.text
    return env


def read_sources(node: Node, folder: Path, problems: Problems) -> tuple[str, ...]:
    """The files that `sources` names, relative to the manifest. A folder means all under it."""
    files: set[str] = set()
    for item in node.items():
        with problems.catching():
            text = item.string("sources", "a file, a folder or a glob").replace("\\", "/")
            pattern = _relative(text, item, "sources")
            if os.path.isdir(folder / pattern):
                pattern = os.path.join(glob.escape(pattern), "**")
            elif os.path.exists(folder / pattern):
                pattern = glob.escape(pattern)
            found = [
                os.path.normpath(path)
                for path in glob.glob(pattern, root_dir=folder, recursive=True)
                if (folder / path).is_file() and "__pycache__" not in Path(path).parts
            ]
            if not found:
                message = f"{text!r} matches no file. Paths are relative to the manifest."
                raise Invalid(item.line, "sources", message)
            files.update(found)
    return tuple(sorted(files))


def read_roots(node: Node, folder: Path) -> tuple[str, ...]:
    """The folders that `import_roots` names, relative to the manifest, in its order."""
    roots = []
    for item in node.items():
        text = item.string("import_roots", "a folder").replace("\\", "/")
        roots.append(_relative(text, item, "import_roots"))
        if not os.path.isdir(os.path.normpath(folder / roots[-1])):
            message = f"{text!r} is no folder. Paths are relative to the manifest."
            raise Invalid(item.line, "import_roots", message)
    return tuple(roots)


def read_packages(node: Node) -> tuple[str, ...]:
    expected = "the name by which a package is imported, such as triton"
    names = set()
    for item in node.items():
        name = item.string("packages", expected).partition(".")[0]
        if not name.isidentifier():
            raise item.wrong("packages", expected)
        names.add(name)
    return tuple(sorted(names))
