"""Probes: a compile's lookups of paths and packages, which affect its output as reads do.

A probe is `(kind, name, state)`. The cache entry stores them, and every build checks them against
the real files: see `aot.builder.discovery`. A path that ends in a slash was listed.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from aot.base.digests import digest, digest_json

Probe = Sequence[str]
NEARBY = "nearby"  # a path relative to the staged sources
OUTSIDE = "outside"  # an absolute path, or `package/path` from a package, with its `state_of`
INSTALLED = "installed"  # a package or distribution that the key lacks
ABSENT = "absent"
# Marks a distribution's name in a list of packages. On its own, it means all distributions.
METADATA = "metadata_of_"

# A compile may read the machine's settings, so a probe of one holds the digest of its content.
SETTINGS = ("/etc/", "/usr/lib/os-release/", "/usr/share/zoneinfo/")

FOLDER = -1  # in place of a size
# The sources are staged this deep, so that a path with `..` still stays in the job's folder.
STAGED = "sources" + "/_" * 8


def distribution_name(text: str) -> str:
    """The normalised form of a distribution's name, which `packages` in a manifest accepts too."""
    return re.sub(r"[-_.]+", "_", text).lower()


def distribution_of(path: str) -> str:
    """The distribution whose metadata is at or above `path`; empty if there is none."""
    match = re.search(r"/([^/-]+)[^/]*\.(?:dist-info|egg-info|egg/EGG-INFO)(?:/|$)", path)
    return distribution_name(match[1]) if match else ""


def state_of(path: str) -> str:
    """All that a compile may learn of `path`, other than its times and its owner."""
    facts: list[object] = []
    with suppress(OSError, ValueError):
        facts.append(os.readlink(path))
    with suppress(OSError, ValueError):
        if path.endswith("/"):
            names = sorted({*os.listdir(path)} - {"__pycache__"})
            facts.append([(name, _size(path + name)) for name in names])
        elif (size := _size(path)) is not None:
            facts += [size, os.access(path, os.R_OK), os.access(path, os.X_OK)]
            if f"{path}/".startswith(SETTINGS) and os.path.isfile(path):
                with open(path, "rb") as file:
                    facts.append(digest(file.read()))
    return digest_json(ascii(facts))[:32] if facts else ABSENT


def _size(path: str) -> int | None:
    with suppress(OSError):
        return FOLDER if os.path.isdir(path) else os.path.getsize(path)
    return None


def report_stats() -> None:
    """Make `os.stat` and similar functions raise an audit event, as `open` and `os.listdir` do.

    Call it before `pathlib` or `glob` is imported: some versions bind these at import.
    """
    for name in ("stat", "lstat", "access", "readlink"):
        plain = getattr(os, name)
        reporting = functools.update_wrapper(functools.partial(_report_stat, plain), plain)
        setattr(os, name, reporting)
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if plain in able:
                able.add(reporting)


def _report_stat(plain: Callable[..., Any], /, path: Any, *args: Any, **options: Any) -> Any:
    sys.audit("aot.stat", path, options.get("dir_fd"))
    return plain(path, *args, **options)
