"""Find the folders that a Python file adds to `sys.path`, without running it."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from aot.inputs.imports import parse

_CHANGES_PATH = re.compile(rb"path\s*\.\s*(insert|append)")
_UNCHANGED = ("abspath", "realpath", "normpath", "fspath", "str")
_JOINS = ("join", "Path", "PurePath")
_MAIN = ("__name__ == '__main__'", "'__main__' == __name__")


class AddedFolder(NamedTuple):
    path: Path
    as_script: bool  # it is added only under `python file.py`


def added_folders(file: Path, source: bytes) -> list[AddedFolder]:
    """Return the existing folders that `file` adds when it starts, by a path from `__file__`."""
    if not _CHANGES_PATH.search(source) or not (tree := parse(source)):
        return []
    try:
        found = list(_Reader(file).read(tree.body, False))
    except RecursionError:
        return []
    return [one for one in found if os.path.isdir(one.path)]


class _Reader:
    def __init__(self, file: Path) -> None:
        self._names: dict[str, str | None] = {"__file__": str(file)}

    def read(self, body: list[ast.stmt], as_script: bool) -> Iterator[AddedFolder]:
        for statement in body:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    self._names[name] = self._path(value)
                case ast.If(test, inner) if not as_script or " not in " in ast.unparse(test):
                    yield from self.read(inner, as_script or ast.unparse(test) in _MAIN)
                case ast.Try(inner):
                    yield from self.read(inner, as_script)
                case ast.Expr(ast.Call(ast.Attribute(owner, "insert" | "append"), [*_, last])):
                    path = self._path(last) if ast.unparse(owner) == "sys.path" else None
                    if path and os.path.isabs(path):
                        yield AddedFolder(Path(os.path.normpath(path)), as_script)

    def _path(self, node: ast.expr | None) -> str | None:
        """Return the path that an expression stands for. Only `__file__` makes one absolute."""
        match node:
            case ast.Constant(str(text)) if not os.path.isabs(text):
                return text
            case ast.Name(name):
                return self._names.get(name)
            case ast.Attribute(_, "pardir"):
                return os.pardir
            case ast.Attribute(inner, "parent"):
                return _above(self._path(inner), 1)
            case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(index))):
                return _above(self._path(inner), index + 1)
            case ast.BinOp(left, ast.Div(), right):
                return self._join([left, right])
            case ast.BinOp(left, ast.Add(), ast.Constant(str(text))):
                return (start := self._path(left)) and start + text
            case ast.Call(ast.Attribute(inner, "resolve" | "absolute" | "as_posix"), []):
                return (path := self._path(inner)) and os.path.normpath(path)
            case ast.Call(ast.Attribute(inner, "joinpath"), args):
                return self._join([inner, *args])
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), [first, *rest]):
                if name in _JOINS:
                    return self._join([first, *rest])
                if name == "dirname":
                    return _above(self._path(first), 1)
                if name in _UNCHANGED:
                    return (path := self._path(first)) and os.path.normpath(path)
        return None

    def _join(self, nodes: list[ast.expr]) -> str | None:
        parts = [part for part in map(self._path, nodes) if part is not None]
        return os.path.join(*parts) if len(parts) == len(nodes) else None


def _above(path: str | None, levels: int) -> str | None:
    return path and os.sep.join(path.split(os.sep)[:-levels])
