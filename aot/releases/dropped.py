"""Name what a tag stops serving when it moves from one release to another."""

from collections import Counter
from collections.abc import Iterable, Iterator

from aot.errors import BuildError, CompatibilityError, IntegrityError, NotFoundError
from aot.formats.check import TUNE_PREFIX
from aot.formats.index import Index
from aot.model.kernel import Kernel, Library
from aot.model.labels import spell, spell_point
from aot.store import Store, releases
from aot.store.contents import read_catalog
from aot.store.provenance import read_recipes

_MAX_SHOWN = 20


def check_dropped(
    store: Store, tag: str, old: str, new: str, *, retry: str | None, advise: bool
) -> list[str]:
    """Return a warning, if `new` lacks anything of `old`.

    With `retry`, the command that makes the move, a loss of more than variants is a `BuildError`.
    With `advise`, the warning mentions --keep-rest.
    """
    try:
        found = list(_compare(store, old, new))
    except (NotFoundError, IntegrityError, CompatibilityError) as error:
        unknown = f"it is unknown what the tag {tag!r} stops serving, because {error}"
        if retry and not isinstance(error, NotFoundError):  # A deleted release serves nothing.
            advice = f"The tag did not move. To move it anyway, run `{retry} --drop`."
            raise BuildError(f"{unknown}\n{advice}") from None
        return [unknown]
    if not found:
        return []
    lines = list(dict.fromkeys(text for text, _ in found))
    lines.append(f"`aot diff {old[:12]} {new[:12]}` lists every variant.")
    can_keep = any(can_keep for _, can_keep in found)
    if can_keep and retry:
        lines.insert(0, f"the tag {tag!r} did not move, because it would stop serving:")
        lines.append(f"To keep serving them, run `{retry} --keep-rest`.")
        lines.append(f"To stop serving them, run `{retry} --drop`.")
        raise BuildError("\n  ".join(lines))
    if can_keep and advise:
        lines.append(f"To have them back, run `aot rollback {tag}`, and repeat with --keep-rest.")
    return ["\n  ".join([f"the tag {tag!r} no longer serves:", *lines])]


def listed(names: Iterable[str]) -> str:
    """Join the first of `names`, and count the others."""
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MAX_SHOWN
    return ", ".join(distinct[:_MAX_SHOWN]) + f" and {more} more" * (more > 0)


def _compare(store: Store, old: str, new: str) -> Iterator[tuple[str, bool]]:
    """Yield each loss, and whether --keep-rest would prevent it."""
    before, after = (releases.read_indexes(store, release) for release in (old, new))
    for was in before:
        now = next((one for one in after if one.platform.serves(was.platform.name)), None)
        if now is None and (was.recorded or not all(map(_is_candidate, was.kernels.values()))):
            yield f"the platform {was.platform.name}", True
        # The platforms of a release have the same kernels, so any of them can stand in.
        yield from _compare_kernels(store, old, was, new, now or after[0])
        if now and was.recorded != now.recorded and (catalog := read_catalog(store, old, was)):
            other = read_catalog(store, new, now)
            kept = {entry.key for entry in other.entries} if other else set()
            lost = Counter(f"{e.kernel} for {e.arch}" for e in catalog.entries if e.key not in kept)
            if lost:
                names = (f"{name} ({count})" for name, count in lost.items())
                yield f"recorded compiles of {listed(names)}", True


def _is_candidate(kernel: Kernel) -> bool:
    """Candidates of `aot tune` serve no program."""
    return any(axis.startswith(TUNE_PREFIX) for axis in kernel.axes)


def _compare_kernels(
    store: Store, old: str, was: Index, new: str, now: Index
) -> Iterator[tuple[str, bool]]:
    changed: list[tuple[str, Library, Library]] = []
    for name, kernel in was.kernels.items():
        if _is_candidate(kernel):
            continue
        if name not in now.kernels:
            yield f"the kernel {name} ({', '.join(kernel.libraries)})", True
            continue
        libraries = now.kernels[name].libraries
        if archs := [arch for arch in kernel.libraries if arch not in libraries]:
            yield f"{name} for {', '.join(archs)}", True
        changed += [
            (f"{name} for {arch}", library, libraries[arch])
            for arch, library in kernel.libraries.items()
            if arch in libraries and library.recipes != libraries[arch].recipes
        ]

    def lost_variants(change: tuple[str, Library, Library]) -> list[str]:
        _, earlier, later = change
        points = [built.labels for built in read_recipes(store, old, earlier)]
        axes = list(points[0])
        # A variant that only gained an axis is still served.
        kept = {
            tuple(spell(built.labels[axis]) for axis in axes if axis in built.labels)
            for built in read_recipes(store, new, later)
        }
        return [spell_point(p) for p in points if tuple(map(spell, p.values())) not in kept]

    for (what, *_), lost in zip(changed, store.each(lost_variants, changed), strict=True):
        if lost:
            yield f"{what} with {listed(lost)}", False
