"""Add to a library's cache keys the files and packages that its compiles looked for.

A compile sees only the inputs in its key, so code that looks for anything else finds nothing and
takes its fallback path. The cache entry records those lookups as probes. If a probed input exists
on this machine, the entry is not used: the variants get a wider key that covers the input, and the
entry under that key is checked in the same way.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from aot.base.digests import digest_json
from aot.builder.executor import BuildExecutor
from aot.builder.plan import Planned, PlannedLibrary, library_job
from aot.builder.sources import Snapshot, take_snapshot
from aot.errors import BuildError
from aot.formats.recipe import Context, Recipe
from aot.inputs.probes import FOLDER, INSTALLED, METADATA, OUTSIDE, Probe

_MAX_LISTED = 10_000
# These folders change during a build, and hold no inputs.
_UNLISTED = ("__pycache__", ".git", ".aot")


@dataclass(frozen=True)
class _Found:
    """What a key covers beyond what the manifest and the import statements name."""

    files: frozenset[Path] = frozenset()  # by content
    listed: frozenset[Path] = frozenset()  # by name and size
    folders: frozenset[Path] = frozenset()  # that the staged tree must reach up to
    packages: frozenset[str] = frozenset()
    outside: dict[str, str] = field(default_factory=dict)
    # How many keys were passed over, because their compiles did not see what `outside` says.
    passed: int = 0


class Discovery:
    """Follows the probes of one build's libraries. `store` is the store's URL."""

    def __init__(self, executor: BuildExecutor, store: str) -> None:
        self._executor, self._store = executor, store
        # Keyed by the variant's `id`. The variant is kept too, so that its `id` is not reused.
        self._found: dict[int, tuple[Planned, _Found]] = {}
        self._warnings: dict[str, None] = {}

    def take_warnings(self) -> list[str]:
        """A line for each file that has become a source since the last call."""
        warnings, self._warnings = self._warnings, {}
        return list(warnings)

    def widen(
        self, library: PlannedLibrary, probes: Mapping[str, list[Probe]], *, is_new: bool = True
    ) -> PlannedLibrary:
        """Return `library` with wider keys, or the same object if its keys cover every probe.

        `probes` is keyed by context digest, and `is_new` says that this build compiled some of the
        variants. Raises `BuildError` if too much is found, or if a probed path keeps changing.
        """
        known: dict[int, tuple[Context, Snapshot, _Found] | None] = {}
        variants = []
        for planned in library.variants:
            context = planned.recipe.context
            if id(context) not in known:
                known[id(context)] = self._wider(planned, probes.get(context.digest, []), is_new)
            if wider := known[id(context)]:
                recipe = Recipe(planned.recipe.variant, wider[0])
                planned = replace(planned, recipe=recipe, snapshot=wider[1])
                self._found[id(planned)] = planned, wider[2]
            variants.append(planned)
        if not any(known.values()):
            return library
        recipes = [(planned.point.labels, planned.recipe) for planned in variants]
        job = library_job(library.manifest.selectors, recipes, self._executor.toolchain)
        return replace(library, variants=variants, job=job)

    def _wider(
        self, planned: Planned, probes: list[Probe], is_new: bool
    ) -> tuple[Context, Snapshot, _Found] | None:
        before = self._found.get(id(planned), (planned, _Found()))[1]
        found = self._follow(planned, before, probes, is_new)
        if found == before:
            return None
        manifest, program, context = (
            planned.manifest.path,
            planned.point.source_spec,
            planned.recipe.context,
        )
        folder = manifest.resolve().parent
        if len(found.listed) > _MAX_LISTED:
            raise BuildError(
                f"{manifest}: the kernel lists folders of over {_MAX_LISTED} files, which its "
                "cache key would have to cover. Make it list a folder of its own."
            )
        names = sorted(os.path.relpath(path, folder) for path in found.files)
        program = replace(
            program, files=(*program.files, *names), packages=(*program.packages, *found.packages)
        )
        snapshot = take_snapshot(folder, program, found.folders)
        listed = {
            name: FOLDER if path.is_dir() else path.stat().st_size
            for path in sorted(found.listed)
            if (name := os.path.relpath(path, snapshot.root)) not in snapshot.sources.files
        }
        packages = self._executor.packages(tuple(snapshot.sources.imports))
        outside = digest_json([found.outside, found.passed]) if found.outside else ""
        wider = Context(snapshot.sources, packages, context.toolchain, listed, outside)
        if wider == context:
            return None
        for name in names:
            if os.path.relpath(folder / name, planned.snapshot.root) not in context.sources.files:
                self._warnings[
                    f"{manifest}: the kernel looks for {name}, which is now one of the release's "
                    f"sources. Add `sources: [{name}]`, and it will compile once and not twice."
                ] = None
        return wider, snapshot, found

    def _follow(
        self, planned: Planned, before: _Found, probes: list[Probe], is_new: bool
    ) -> _Found:
        root, context = planned.snapshot.root, planned.recipe.context
        files, listed, folders = set(before.files), set(before.listed), set(before.folders)
        outside, packages, wanted = dict(before.outside), before.packages, set()
        names = {name for kind, name, _ in probes if kind == OUTSIDE}
        states, passed = self._executor.states(tuple(sorted(names))), before.passed
        for kind, name, state in probes:
            if kind == INSTALLED:
                wanted.add(name)
            elif kind == OUTSIDE:
                if states[name] == state:
                    continue
                if name in before.outside:
                    if is_new:
                        raise BuildError(
                            f"{planned.manifest.path}: the compile looks for {name}, which changes "
                            "during the build or differs between workers. Make it the same "
                            "wherever and whenever the kernel compiles, and build again."
                        )
                    passed = before.passed + 1
                outside[name] = states[name]
            elif os.path.exists(path := Path(os.path.normpath(root / name))):
                folders.add(Path(os.path.normpath(root / ("../" * name.split("/").count("..")))))
                entries = self._entries(path) if name.endswith("/") else []
                for one in (path, *entries):
                    # Releases are shared, so copy no hidden files, and only code from a listing.
                    hidden = any(p[0] == "." and p != ".." for p in Path(name, one.name).parts)
                    if one.is_file() and not hidden and (one is path or one.suffix == ".py"):
                        files.add(one)
                    elif one.is_file() or not _holds_sources(one, planned.snapshot):
                        listed.add(one)
        wanted -= {*context.sources.imports, *context.packages}
        # A missing module may be one of the new files, so add those before any package.
        if wanted and files == before.files:
            packages |= wanted & {METADATA, *self._executor.packages(tuple(sorted(wanted)))}
        paths = frozenset(files), frozenset(listed), frozenset(folders)
        return _Found(*paths, packages, outside, passed)

    def _entries(self, folder: Path) -> list[Path]:
        try:
            names = [name for name in os.listdir(folder) if name not in _UNLISTED]
        except OSError:
            return []
        paths = (folder / name for name in names)
        return [path for path in paths if str(path) != self._store and os.path.exists(path)]


def _holds_sources(folder: Path, snapshot: Snapshot) -> bool:
    """Whether the staged tree has `folder` anyway."""
    names = (*snapshot.sources.files, *snapshot.sources.roots)
    return any((snapshot.root / name).is_relative_to(folder) for name in names)
