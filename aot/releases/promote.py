"""Move a tag to a release, sign it, roll it back, and read its history."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from aot.base.digests import is_digest
from aot.errors import BuildError, IntegrityError, NotFoundError, UsageError
from aot.measure.results import FAILED, library_states, results_prefix
from aot.releases.dropped import check_dropped, listed
from aot.store import Store, claims, releases, signers, tags
from aot.store.contents import Contents

if TYPE_CHECKING:
    from aot.store.signing import Signer

KeyFiles = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class Promotion(NamedTuple):
    """A `tags.Move`, with what the user should know of it."""

    release: str
    previous: str | None
    time: float
    rollback: bool
    warnings: list[str]


def open_signer(key_files: KeyFiles) -> "Signer | None":
    """Read the private keys, if there are any. An empty path is an error, and not "no key"."""
    paths = [key_files] if isinstance(key_files, str | os.PathLike) else list(key_files or ())
    if not paths:
        return None
    from aot.store.signing import Signer

    return Signer(paths)


def check_choice(keep_rest: bool, drop: bool) -> None:
    if keep_rest and drop:
        raise UsageError("--keep-rest keeps what --drop would drop. Give only one of them.")


def promote(
    store: Store,
    tag: str,
    ref: str,
    *,
    rollback: bool = False,
    keep_rest: bool = False,
    drop: bool = False,
    signer: "Signer | None" = None,
) -> Promotion:
    """Verify every file of the release `ref`, and then move `tag` to it."""
    tags.check_tag(tag)
    check_choice(keep_rest, drop)
    _claim_whole(store, release := tags.resolve(store, ref))
    return move_tag(
        store, tag, release, rollback=rollback, keep_rest=keep_rest, drop=drop, signer=signer
    )


def move_tag(
    store: Store,
    tag: str,
    release: str,
    *,
    rollback: bool = False,
    keep_rest: bool = False,
    drop: bool = False,
    signer: "Signer | None" = None,
) -> Promotion:
    """Move a tag to a release that is known to be whole, and say what it stops serving.

    With `keep_rest`, move it to a release that also has what the tag serves and `release` lacks.
    Raises `BuildError` if the release failed verification, or if the tag would lose a kernel, an
    architecture or a platform without `drop`. A rollback and a move of `latest` only warn.
    """
    is_guarded = tag != "latest" and not rollback
    warnings = _describe_failures(store, release)
    if warnings and is_guarded and tags.read_all(store).get(tag) != release:
        raise BuildError(
            f"{warnings[0]} The tag {tag!r} did not move. Correct those variants and build "
            f"again, or run `aot verify {release[:12]} --fresh` if the machine was at fault."
        )
    command = shlex.join(["aot", "tag", tag, release, "--store", store.url])
    retry = command + " --sign KEYFILE" * bool(signer) if is_guarded and not drop else None
    if keep_rest:
        release, notes = _merge_with_tag(store, tag, release, signer)
        warnings += notes
    if record := store.get(key := tags.current_key(tag)):
        with suppress(IntegrityError):  # A move repairs a damaged tag.
            if (served := tags.decode_move(key, record).release) != release:
                advise = not (keep_rest or drop or rollback)
                warnings += check_dropped(store, tag, served, release, retry=retry, advise=advise)
                if not signer and tags.is_signed(tag, record):
                    warnings.append(
                        f"the tag {tag!r} is no longer signed, so hosts with AOT_TRUSTED_KEYS will "
                        f"refuse it. Run `aot tag {tag} {release} --sign KEYFILE`."
                    )
    if signer:
        signer.sign_release(store, release)
    move = tags.move(store, tag, release, rollback=rollback, signer=signer)
    return Promotion(*move, warnings)


def _merge_with_tag(
    store: Store, tag: str, release: str, signer: "Signer | None"
) -> tuple[str, list[str]]:
    """Return the merger of `release` with the tag's release, and the warnings."""
    from aot.releases.merging import merge_releases

    while (served := tags.current(store, tag)) and served != release:
        if signer:
            _check_signed(store, served, signer, "--keep-rest would sign its kernels")
        merged = merge_releases(store, release, served)
        # Another build may have moved the tag meanwhile, and its kernels are to be kept too.
        if tags.current(store, tag) == served:
            return merged
    return release, []


def _check_signed(store: Store, release: str, signer: "Signer", risk: str) -> None:
    """Anyone who writes to the store can choose a release that the user did not name."""
    try:
        signer.check_signed(store, release)
    except IntegrityError as error:
        raise IntegrityError(f"{error} The tag did not move, because {risk}.") from None


def sign(store: Store, ref: str, signer: "Signer") -> dict[str, Any]:
    """Verify every file of a release and sign it. If `ref` is a tag, sign its value too."""
    release, record = resolve_record(store, ref, signer)
    _claim_whole(store, release)
    warnings = _describe_failures(store, release)
    signer.sign_release(store, release)
    if record:
        if store.get(key := tags.current_key(ref)) != record:
            raise IntegrityError(f"the tag {ref!r} changed while it was being signed. Try again.")
        store.put(key, signer.sign_tag(ref, record))
    signed = {"release": release, "tag": ref if record else None, "keys": signer.fingerprints}
    return {**signed, "warnings": warnings}


def resolve_record(store: Store, ref: str, signer: "Signer | None") -> tuple[str, bytes | None]:
    """Return the release of `ref`, and its record if it is a tag, which `signer` may then sign."""
    if is_digest(ref):
        return ref, None
    record = store.get(key := tags.current_key(ref))
    if record is None:
        return tags.resolve_prefix(store, ref), None
    if signer and not signer.believes_time(ref, record):
        raise IntegrityError(
            f"the tag {ref!r} is dated in the future, so it cannot be signed as it is. "
            f"Check this machine's clock, or run `aot tag {ref} DIGEST --sign KEYFILE`."
        )
    return tags.decode_move(key, record).release, record


def _claim_whole(store: Store, release: str) -> None:
    releases.read_index_bytes(store, release)
    claims.claim(store, release)
    blobs = Contents(store, release).blobs()
    store.each(lambda blob: len(releases.read_blob(store, release, *blob)), blobs)


def _describe_failures(store: Store, release: str) -> list[str]:
    parts = Contents(store, release).parts if any(store.scan(results_prefix(release))) else []
    found = store.each(lambda p: library_states(store, release, p.library, p.variants), parts)
    failed = [one.name for states in found for one in states if one.verdict.state == FAILED]
    message = f"release {release[:12]} failed verification: {listed(failed)}."
    return [f"{message} `aot show {release[:12]}` gives the causes."] if failed else []


def tag_history(store: Store, tag: str) -> dict[str, Any]:
    """Return the tag's release and its moves, oldest first. `confirmed` moves took effect."""
    release, moves = tags.resolve(store, tags.check_tag(tag)), tags.history(store, tag)
    served = set(tags.lineage(store, tag))
    history = [{**move._asdict(), "confirmed": move in served} for move in moves]
    found = {"tag": tag, "release": release, "history": history}
    own = signers.read_tag(store, tag)
    return {**found, "signatures": own, "release_signatures": signers.of_release(store, release)}


def roll_back(store: Store, tag: str, signer: "Signer | None" = None) -> Promotion:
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
    if signer:
        _check_signed(
            store, steps[-2], signer, "only the tag's unsigned history names that release"
        )
    return promote(store, tag, steps[-2], rollback=True, signer=signer)
