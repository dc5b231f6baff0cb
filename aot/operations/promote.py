"""Moving a tag to a release, and stepping back through its history."""

from aot.errors import NotFoundError
from aot.operations.contents import Contents
from aot.store import Store, claims, releases, tags


def promote(store: Store, tag: str, ref: str, *, rollback: bool = False) -> tags.Move:
    """Move `tag`, once the release is known to be whole."""
    tags.check_tag(tag)
    release = tags.resolve(store, ref)
    releases.read_index_bytes(store, release)
    claims.claim(store, release)
    blobs = Contents(store, release).blobs()
    store.each(lambda blob: len(releases.read_blob(store, release, *blob)), blobs)
    return tags.move(store, tag, release, rollback=rollback)


def roll_back(store: Store, tag: str) -> tags.Move:
    """Undo the tag's last move. Doing it again undoes the one before, and never the rollback."""
    now = tags.resolve(store, tags.check_tag(tag))
    steps: list[str] = []

    def undo(release: str | None) -> None:
        # Racing moves can leave the current release below the top.
        if release in steps:
            steps.reverse()
            steps.remove(str(release))
            steps.reverse()
        while steps and steps[-1] == release:
            steps.pop()

    for move in tags.history(store, tag):
        if move.rollback:
            undo(move.previous)
        else:
            steps.append(move.release)
    undo(now)
    if not steps:
        raise NotFoundError(
            f"the tag {tag!r} has no earlier release. Move it with `aot tag {tag} REF`."
        )
    return promote(store, tag, steps[-1], rollback=True)
