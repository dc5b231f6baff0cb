"""Fingerprint what a tuning result was measured on, to tell when it has gone stale.

The fingerprint covers less than a recipe does. A committed tuning file must hold on every machine
that checks it out, whatever its Python, C compiler or line ends, and after an edit to a comment.
"""

import ast
import functools
import io
import tokenize
from collections.abc import Callable, Mapping

from aot.base.digests import digest, digest_json
from aot.builder.sources import Snapshot
from aot.inputs.imports import imports_of
from aot.inputs.packages import OWN_FOLDER
from aot.manifest import Manifest, Point


def tuning_fingerprint(
    manifest: Manifest,
    point: Point,
    snapshot: Snapshot,
    packages: Mapping[str, str],
    dsl: str,
    recorded: str | None = None,
) -> str:
    """Return a variant's fingerprint, or `recorded` if that is how cute-aot 0.2 spelt it."""
    # What may overlap is the dispatcher's concern, and does not change the code that was timed.
    variant, entry = point.variant.to_json(), point.variant.entry
    for arg in variant["signature"]["args"]:
        arg.pop("overlap", None), arg.pop("loops", None)
    measured = variant, manifest.tune, point.check.samples, point.check.inputs
    installed: object = None if entry.is_file else packages.get(entry.source.partition(".")[0])
    if entry.source.startswith("aot.kernels."):
        installed = _own_kernel(entry.source)

    def with_files(file_digest: Callable[[bytes], str]) -> str:
        files = sorted(map(file_digest, snapshot.contents.values()))
        return digest_json([measured, files, installed, dsl])[:12]

    return (
        recorded if recorded and recorded == with_files(_text_digest) else with_files(code_digest)
    )


def _text_digest(data: bytes) -> str:
    return digest(data.replace(b"\r\n", b"\n"))


@functools.lru_cache(maxsize=256)
def code_digest(data: bytes, imports: bool = True) -> str:
    """Digest a Python file without its comments, docstrings and blank lines, or any other whole.

    This works on the text, because Python's versions spell one syntax tree differently.
    """
    try:
        tree, tokens = ast.parse(data), list(tokenize.tokenize(io.BytesIO(data).readline))
    except (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError):
        return _text_digest(data)
    lines = dict(enumerate(data.decode(tokens[0].string).split("\n"), 1))
    for token in tokens:
        if token.type == tokenize.COMMENT:
            lines[token.start[0]] = lines[token.start[0]][: token.start[1]]
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Constant(str())) | ast.Import() | ast.ImportFrom():
                if isinstance(node, ast.Expr) or not imports:
                    lines |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), "")
    return digest_json([line.rstrip().lstrip("\ufeff") for line in lines.values() if line.strip()])


@functools.cache
def _own_kernel(module: str) -> list[str]:
    """Digest one of this package's kernels by its own files, so that the others do not count."""
    modules, files = ["aot.kernels", module], {}
    for name in modules:  # The list grows meanwhile.
        stem = OWN_FOLDER.parent.joinpath(*name.split("."))
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if name.startswith("aot.kernels") and path not in files and path.is_file():
            files[path] = path.read_bytes()
            for item in imports_of(files[path]):
                modules += [item.module, *(f"{item.module}.{one}" for one in item.names)]
    return sorted(code_digest(data, imports=False) for data in files.values())
