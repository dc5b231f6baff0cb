"""Compile some of a manifest's variants again, and keep their PTX, cubins and objects."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from aot.builder import advice
from aot.builder.discovery import Discovery
from aot.builder.executor import BuildExecutor
from aot.builder.handler import BuildHandler
from aot.builder.plan import PlannedLibrary, plan, restrict
from aot.compilers.toolchain import find_installation
from aot.errors import BuildError, UsageError, suggest
from aot.formats.recipe import source_key
from aot.inputs.probes import Probe
from aot.jobs.forkserver import CompileLimits
from aot.jobs.local import LocalExecutor, usable_cores
from aot.jobs.outcome import CompileResult
from aot.jobs.staging import scratch_errors
from aot.manifest import Manifest, Point, load
from aot.model.labels import find_label, spell
from aot.store import Store, open_store, store_url


def dump(
    paths: Iterable[str], to: str, arch: Sequence[str], where: Sequence[str], line_info: bool
) -> dict[str, list[str]]:
    """Write the chosen variants' files into the folder `to`, and return their paths by variant.

    `where` holds conditions such as "dtype=float16". Neither a store nor its cache is used.
    Raises `UsageError` if no variant matches, and `BuildError` if one does not compile.
    """
    installation, written = find_installation(), {}
    toolchain = installation.toolchain
    manifests = _choose(restrict(load(list(paths), toolchain.targets), arch), where, line_info)
    with ExitStack() as stack:
        with scratch_errors("stage the sources"):
            store = open_store(stack.enter_context(tempfile.TemporaryDirectory(prefix="aot-")))
        pool = stack.enter_context(ThreadPoolExecutor(usable_cores()))
        compiler = BuildHandler([installation], store, warm=1, one_build=True)
        executor = BuildExecutor(LocalExecutor(compiler, 1), toolchain, CompileLimits())
        stack.enter_context(closing(executor))
        discovery = Discovery(executor, store_url(None))
        for library in plan(manifests, toolchain, executor.packages):
            # As in a build, a variant is compiled again with any input that it looked for.
            while True:
                results = list(_compile(library, compiler, store, pool))
                probes: dict[str, list[Probe]] = defaultdict(list)
                for planned, (outcome, _) in zip(library.variants, results, strict=True):
                    probes[planned.recipe.context.digest] += outcome.probes
                library, narrower = discovery.widen(library, probes), library
                if library is narrower:
                    break
            for planned, (_, files) in zip(library.variants, results, strict=True):
                written[str(planned.point)] = _write(
                    Path(to), planned.point, planned.recipe.symbol, files
                )
    return written


def _compile(
    library: PlannedLibrary, compiler: BuildHandler, store: Store, pool: ThreadPoolExecutor
) -> Iterator[tuple[CompileResult, dict[str, bytes]]]:
    for snapshot in {id(one.snapshot): one.snapshot for one in library.variants}.values():
        for name, data in snapshot.contents.items():
            store.put(source_key(name), data)
    results = pool.map(compiler.dump, (planned.recipe for planned in library.variants))
    for planned, (outcome, files) in zip(library.variants, results, strict=True):
        if error := advice.error_text(planned, outcome):
            raise BuildError(f"{planned.point} does not compile:\n{error}")
        yield outcome, files


def _choose(manifests: list[Manifest], where: Sequence[str], line_info: bool) -> list[Manifest]:
    for condition in where:
        axis, _, value = condition.partition("=")
        having = [manifest for manifest in manifests if axis in manifest.axes]
        if not having:
            axes = {name for manifest in manifests for name in manifest.axes}
            hint = suggest(axis, sorted(axes))
            raise UsageError(f"--where takes AXIS=VALUE, and there is no axis {axis!r}. {hint}")
        narrowed = (replace(one, points=list(_matching(one, axis, value))) for one in having)
        if not (manifests := [manifest for manifest in narrowed if manifest.points]):
            labels = {spell(point.labels[axis]): None for one in having for point in one.points}
            raise UsageError(f"no variant has {condition}. {suggest(value, labels)}")
    if line_info:
        return [replace(one, points=list(map(_with_lines, one.points))) for one in manifests]
    return manifests


def _matching(manifest: Manifest, axis: str, value: str) -> Iterator[Point]:
    labels = manifest.axes[axis]
    if (position := find_label(labels, value)) is not None:
        yield from (p for p in manifest.points if spell(p.labels[axis]) == spell(labels[position]))


def _with_lines(point: Point) -> Point:
    options = {**point.variant.options, "--generate-line-info": ""}
    return replace(point, variant=replace(point.variant, options=options))


def _write(folder: Path, point: Point, symbol: str, files: Mapping[str, bytes]) -> list[str]:
    labels = (f"{axis}={spell(label)}" for axis, label in point.labels.items())
    stem = "-".join([point.variant.kernel, point.variant.arch, *labels])
    # Labels are the user's text. If they make no plain name, the symbol keeps variants apart.
    if (plain := re.sub(r"[^A-Za-z0-9_=.+-]", "_", stem)[:200]) != stem:
        stem = f"{plain}-{symbol[1:9]}"
    paths = {folder / f"{stem}{suffix}": data for suffix, data in files.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, data in paths.items():
            path.write_bytes(data)
    except OSError as error:
        raise BuildError(f"cannot write to {folder}: {error.strerror}. Check --to.") from None
    return list(map(os.fspath, paths))
