"""Find what a Python file imports by parsing it, without running it."""

import ast
import warnings
from collections.abc import Iterator
from typing import NamedTuple


class Imported(NamedTuple):
    module: str
    names: tuple[str, ...]  # after `from module import`; any may be a submodule
    level: int  # leading dots
    always: bool  # it runs whenever the file does


def parse(source: bytes) -> ast.Module | None:
    """Return None for a file that is invalid, or nested too deeply."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # If the compile does import this file, it reports the error with its line.
        return None


def imports_of(source: bytes) -> list[Imported]:
    if not (tree := parse(source)):
        return []
    top_level = set(tree.body)
    return [found for node in ast.walk(tree) for found in _imports_at(node, node in top_level)]


def _imports_at(node: ast.AST, always: bool) -> Iterator[Imported]:
    match node:
        case ast.Import(names):
            yield from (Imported(alias.name, (), 0, always) for alias in names)
        case ast.ImportFrom(module, names, level):
            yield Imported(module or "", tuple(alias.name for alias in names), level, always)
        case ast.Call(
            ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
            [ast.Constant(str(text)), *_],
        ):
            module = text.lstrip(".")
            if all(word.isidentifier() for word in module.split(".")):
                yield Imported(module, (), len(text) - len(module), False)
