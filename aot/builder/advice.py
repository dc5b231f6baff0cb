"""Add local paths and advice to a compile's errors and warnings, which a worker cannot do."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from aot.builder.plan import Planned, PlannedLibrary
from aot.builder.servers import KEEPS_FILES
from aot.builder.sources import Snapshot
from aot.inputs.probes import NEARBY
from aot.jobs.outcome import SOURCES, CompileResult
from aot.manifest import Manifest
from aot.manifest.tuning import tuning_path


def error_text(planned: Planned, outcome: CompileResult) -> str | None:
    if outcome.error is None:
        return None
    root, folder = planned.snapshot.root, planned.manifest.path.resolve().parent
    shown = os.path.relpath(root) if root.is_relative_to(os.getcwd()) else str(root)
    text = outcome.error.replace(f"<relative:{SOURCES}", f"<relative:{root}/")
    text = text.replace(SOURCES, "" if shown == "." else f"{shown}/")
    text = re.sub(r"<relative:(.*?)>", lambda match: os.path.relpath(match[1], folder), text)

    names = [outcome.missing_file] if outcome.missing_file else []
    # The latest probe is the likeliest cause.
    names += [name for kind, name, _ in reversed(outcome.probes) if kind == NEARBY]
    # Resolving a source's path looks at its folders, which are there.
    present = {str(one) for name in planned.snapshot.sources.files for one in Path(name).parents}
    names = [name for name in names if name not in present]
    if path := next(filter(os.path.exists, (root / name for name in names)), None):
        text += (
            "\nThe compile sees only the files in its cache key. Add "
            f"`sources: [{os.path.relpath(path, folder)}]` to {planned.manifest.path}."
        )
    module = outcome.missing_module
    if not module or (path and module.rpartition(".")[2] in (path.stem, path.parent.name)):
        return text
    if nearby := _folder_with(module, planned.snapshot):
        return (
            f"{text}\n{module} is in {nearby}, where imports do not look. Add "
            f"`import_roots: [{os.path.relpath(nearby, folder)}]` to {planned.manifest.path}."
        )
    top, sources = module.partition(".")[0], planned.snapshot.sources
    if module != top and top not in sources.imports:
        return f"{text}\n{top} is one of your own folders, and holds no such module."
    return f"{text}\n{'Or else: ' * bool(path)}Install {module!r} where the kernel is compiled."


def _folder_with(module: str, snapshot: Snapshot) -> Path | None:
    """Find a module above the kernel's import roots, or in a folder in or beside one of them."""
    roots = [Path(os.path.normpath(snapshot.root / name)) for name in snapshot.sources.roots]
    above = (parent for root in roots for parent in root.parents)
    beside = (one for root in roots for top in (root, root.parent) for one in sorted(top.glob("*")))
    for folder in itertools.chain(above, beside):
        place = folder.joinpath(*module.split("."))
        if folder not in roots and (
            os.path.isfile(f"{place}.py") or glob.glob("*.py", root_dir=place)
        ):
            return folder
    return None


def warnings(planned: Planned, outcome: CompileResult) -> list[str]:
    found = []
    for warning in outcome.warnings:
        name = warning.removeprefix("unbound:")
        if name == warning:
            found.append(warning)
        elif name not in planned.manifest.substituted:
            entry = planned.point.variant.entry.name
            found.append(f"{entry} has no parameter {name!r}, so it has no effect. Is it misspelt?")
    return [f"{planned.manifest.path}: {warning}" for warning in found]


def manifest_warnings(manifests: Iterable[Manifest]) -> Iterator[str]:
    ignored = "has no effect on a build. For a variant's PTX and cubin, run `aot dump`."
    yield from (f"{name} {ignored}" for name in os.environ if name.startswith("CUTE_DSL_KEEP"))
    for manifest in manifests:
        names = {name for point in manifest.points for name in point.variant.env}
        for name in sorted(filter(KEEPS_FILES.fullmatch, names)):
            yield f"{manifest.path}: env.{name} {ignored}"
        yield from (
            f"{error} Until then, its variants cannot be verified."
            for error in manifest.check_errors
        )
        yield from manifest.warnings


def stale_winners(libraries: Iterable[PlannedLibrary]) -> Iterator[str]:
    for library in libraries:
        pairs = ((planned.point.winner, planned.basis) for planned in library.variants)
        if stale := [one for one, basis in pairs if one and one.basis not in (None, basis)]:
            path = library.manifest.path
            yield (
                f"{tuning_path(path)}:{stale[0].line}: {len(stale)} of the winners for "
                f"{library.arch} are stale: the kernel, its manifest or the DSL has changed since "
                f"they were measured. They are still used. Run `aot tune {path}`."
            )
