"""Move a tag to a release, roll it back, and read its history."""

from contextlib import suppress
from typing import Any, NamedTuple

from aot.errors import IntegrityError, NotFoundError
from aot.measure.results import FAILED, library_states
from aot.store import Store, claims, releases, tags
from aot.store.contents import Contents
from aot.workflows.dropped import describe_dropped, listed


class Promotion(NamedTuple):
    """A `tags.Move`, with what the user should know of it."""

    release: str
    previous: str | None
    time: float
    rollback: bool
    warnings: list[str]


def promote(
    store: Store, tag: str, ref: str, *, rollback: bool = False, keep_rest: bool = False
) -> Promotion:
    """Verify every file of the release `ref`, and then move `tag` to it."""
    tags.check_tag(tag)
    contents = _claim_whole(store, release := tags.resolve(store, ref))
    failures = _describe_failures(store, release, contents)
    done = move_tag(store, tag, release, rollback=rollback, keep_rest=keep_rest)
    return done._replace(warnings=failures + done.warnings)


def move_tag(
    store: Store, tag: str, release: str, *, rollback: bool = False, keep_rest: bool = False
) -> Promotion:
    """Move a tag to a release that is known to be whole, and say what it stops serving.

    With `keep_rest`, move it to a release that also has what the tag serves and `release` lacks.
    """
    served = None
    warnings: list[str] = []
    if keep_rest:
        served, release, warnings = _merge_with_tag(store, tag, release)
    else:
        with suppress(IntegrityError):  # A move repairs a damaged tag.
            served = tags.current(store, tag)
    if served and served != release:
        warnings += describe_dropped(store, tag, served, release, not (keep_rest or rollback))
    move = tags.move(store, tag, release, rollback=rollback)
    return Promotion(*move, warnings)


def _merge_with_tag(store: Store, tag: str, release: str) -> tuple[str | None, str, list[str]]:
    """Return the tag's release, its merger with `release`, and the warnings."""
    from aot.workflows.merging import merge_releases

    while (served := tags.current(store, tag)) and served != release:
        merged, warnings = merge_releases(store, release, served)
        # Another build may have moved the tag meanwhile, and its kernels are to be kept too.
        if tags.current(store, tag) == served:
            return served, merged, warnings
    return served, release, []


def _claim_whole(store: Store, release: str) -> Contents:
    releases.read_index_bytes(store, release)
    claims.claim(store, release)
    contents = Contents(store, release)
    store.each(lambda blob: len(releases.read_blob(store, release, *blob)), contents.blobs())
    return contents


def _describe_failures(store: Store, release: str, contents: Contents) -> list[str]:
    found = store.each(
        lambda part: library_states(store, release, part.library, part.variants), contents.parts
    )
    failed = [one.name for states in found for one in states if one.verdict.state == FAILED]
    message = f"release {release[:12]} failed verification: {listed(failed)}."
    return [f"{message} `aot show {release[:12]}` gives the causes."] if failed else []


def tag_history(store: Store, tag: str) -> dict[str, Any]:
    """Return the tag's release and its moves, oldest first. `confirmed` moves took effect."""
    release, moves = tags.resolve(store, tags.check_tag(tag)), tags.history(store, tag)
    served = set(tags.lineage(store, tag))
    history = [{**move._asdict(), "confirmed": move in served} for move in moves]
    return {"tag": tag, "release": release, "history": history}


def roll_back(store: Store, tag: str) -> Promotion:
    """Undo the tag's last move. A second rollback goes one step further back."""
    tags.resolve(store, tags.check_tag(tag))
    moves = tags.lineage(store, tag)
    steps = [move.previous for move in moves[:1] if move.previous]
    for move in moves:
        if move.rollback:
            del steps[-1:]
        if steps[-1:] != [move.release]:
            steps.append(move.release)
    if len(steps) < 2:
        raise NotFoundError(
            f"the tag {tag!r} has no earlier release that is known to have served. "
            f"Move it with `aot tag {tag} REF`."
        )
    return promote(store, tag, steps[-2], rollback=True)
