"""Find a release among the installed wheels that `aot export --wheel` wrote.

Each wheel installs a folder store at `cute_aot_releases/NAME`, with a file that describes it. That
file only says where to look. The tag and the release are then checked as in any other store.
"""

import json
import os
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from aot.base.codec import check_format
from aot.base.digests import canonical, is_digest
from aot.errors import IntegrityError, NotFoundError, UsageError
from aot.formats.index import Index, find_index
from aot.store import WHEEL_FILE, releases, tags
from aot.store.directory import DirectoryStore

FORMAT = 1


class Wheel(NamedTuple):
    name: str
    version: str
    release: str
    platform: str  # the only one of the release's platforms whose code it holds
    tags: list[str]

    def encode(self) -> bytes:
        return canonical({"format": FORMAT, **self._asdict()})

    def __str__(self) -> str:
        return f"{self.name} {self.version} (release {self.release[:12]}, {self.platform})"


def read(folder: str) -> Wheel | None:
    """Return the wheel that installed `folder`, or None if no wheel did."""
    data = DirectoryStore(folder).get(WHEEL_FILE)
    if data is None:
        return None
    path = os.path.join(folder, WHEEL_FILE)
    try:
        document = json.loads(data)
        check_format(document.pop("format"), FORMAT, path)
        wheel = Wheel(**document)
        texts = (*wheel[:-1], *wheel.tags)
        if not (isinstance(wheel.tags, list) and all(isinstance(one, str) for one in texts)):
            raise TypeError
        return wheel
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise IntegrityError(f"{path} is damaged. Install its wheel again.") from None


def held_indexes(url: str, indexes: list[Index]) -> list[Index]:
    """Return those of a release's platforms whose code the store has. A wheel has only one."""
    wheel = None if "://" in url else read(url)
    return [find_index(indexes, wheel.platform)] if wheel else indexes


def find(roots: Iterable[str], ref: str, default: str) -> str:
    """Return the store to open `ref` from: the folder `default` if it has it, or else a wheel's.

    Raises `UsageError` if several wheels offer `ref`, and `NotFoundError` if nothing does.
    """
    installed = _installed(roots)
    if not installed:
        return default
    if not is_digest(ref):
        tags.check_tag(ref)
    offers = {folder: wheel for folder, wheel in installed.items() if _offers(wheel, ref)}
    if own := _resolve(default, ref):
        if hidden := [str(wheel) for wheel in offers.values() if wheel.release != own]:
            message = (
                f"{ref!r} is release {own[:12]} from {default}, and not the installed "
                f"{', '.join(hidden)}. Name a store with AOT_STORE, or remove one of them."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return default
    if not offers:
        held = "; ".join(f"{one} has {', '.join(one.tags)}" for one in installed.values())
        raise NotFoundError(
            f"{ref!r} is neither in {default} nor in an installed wheel: {held}. "
            "Install its wheel, or name a store with --store or AOT_STORE."
        )
    # A digest and a platform decide every byte, so it does not matter which copy is read.
    is_same = len({(one.release, one.platform) for one in offers.values()}) == 1
    if len(offers) > 1 and not (is_same and all(one.release == ref for one in offers.values())):
        listed = " and ".join(f"{wheel} in {folder}" for folder, wheel in offers.items())
        raise UsageError(
            f"{len(offers)} installed wheels offer {ref!r}: {listed}. Uninstall all but one, "
            "open a tag that only one has, or name one of those folders as the store."
        )
    return next(iter(offers))


def _installed(roots: Iterable[str]) -> dict[str, Wheel]:
    # A path may be listed twice, or through a link such as lib64. pip moves what it is replacing
    # to a name that starts with a tilde, and leaves it there if it is killed.
    folders = (
        os.path.join(root, name)
        for root in dict.fromkeys(map(os.path.realpath, roots))
        for name in sorted(os.listdir(root))
        if not name.startswith("~")
    )
    return {folder: wheel for folder in filter(os.path.isdir, folders) if (wheel := read(folder))}


def _offers(wheel: Wheel, ref: str) -> bool:
    return ref in wheel.tags or (len(ref) >= 8 and wheel.release.startswith(ref))


def _resolve(folder: str, ref: str) -> str | None:
    """Return the release that `ref` names in a folder store, if that store exists and has it."""
    if not os.path.isdir(folder):
        return None
    try:
        release = tags.resolve(DirectoryStore(folder), ref)
    except NotFoundError:
        return None
    is_held = os.path.exists(os.path.join(folder, releases.index_key(release)))
    return release if is_held or release != ref else None
