"""Find the files that a compile reads: by running nvcc's preprocessor, or from an earlier scan.

A scan still holds if each of its files has the same content, and the folders that the preprocessor
searches hold the same names. Then no header can be found earlier, or by `__has_include`, than was.
"""

import functools
import json
import operator
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aot.base.codec import from_json, to_json
from aot.base.digests import canonical, digest, digest_json
from aot.compilers.interface import Cache, Kind, Result
from aot.compilers.nvcc import toolkit
from aot.compilers.nvcc.command import Command, NotUnderstood, is_path
from aot.formats.artifact import Files
from aot.inputs.fingerprint import fingerprint
from aot.model.arch import HOST

_UNSEEN = re.compile(rb"__(DATE|TIME|TIMESTAMP)__|\.incbin\b|\.include\s+\\\"|#\s*embed\b")
# A name in a directive that could lead out of the searched folders.
_LEAVING = re.compile(rb"""(?m)^[ \t]*#[^\n]*?["<](/[^"<>\s]+|[^"<>\s]*\.\./[^"<>\s]+)[">]""")
_ASKED = re.compile(rb"""(?i)has_include\w*\s*\(\s*["<]([^"<>\s]+)[">]""")
# What builds leave beside their sources.
_PRODUCTS = (".o", ".d", ".so", ".a", ".cubin", ".fatbin", ".log", ".lock", ".pyc", ".ninja")
_MOST_NAMES = 200_000
# Libraries install and generate their sources here, at paths that differ between machines.
_LIBRARY = re.compile(r"/(site-packages|dist-packages|\.(?!\.?/)[^/]+)/")
# A debugger needs the right paths. Line information only names those of the first build.
_DEBUGGING = "--debug", "--device-debug"


class Scan(NamedTuple):
    """Its paths are portable: see `Places`."""

    files: dict[str, str]  # the digest of each
    order: list[str]  # in which they were read
    found: list[str]  # the files that `__has_include` could have found, and that were not read
    folders: list[str]  # that were searched
    others: list[str]  # paths outside those that a directive may have looked for
    names: str  # the digest of what those hold, or nothing if they hold too much
    quoted: list[str]  # the files whose paths are in the code, through `__FILE__`


class Places:
    """Spell paths by the command's own folders, as in `<2>/a.h`, which may be anywhere."""

    def __init__(self, command: Command, nvcc: str) -> None:
        self.own = toolkit.include_folders(nvcc)
        self.roots = [one for one in [*command.folders, *self.own] if os.path.isabs(one)]
        # The host compiler may spell a system header by its real path.
        spelled = [(one, n) for n, one in enumerate(self.roots)]
        spelled += [(os.path.realpath(one), n) for one, n in spelled]
        self._prefixes = sorted(spelled, key=lambda pair: -len(pair[0]))

    def portable(self, path: str) -> str:
        for root, number in self._prefixes:
            if f"{path}/".startswith(f"{root.rstrip('/')}/"):
                return f"<{number}>{path[len(root) :]}"
        return path

    def real(self, path: str) -> str:
        return re.sub(r"^<(\d+)>", lambda match: self.roots[int(match[1])], path)

    def layout(self) -> list[object]:
        """Say which of the folders lie in each other, and which are a library's."""
        real = [Path(os.path.realpath(root)) for root in self.roots]
        inside = [
            [n, m, str(one.relative_to(other))]
            for n, one in enumerate(real)
            for m, other in enumerate(real)
            if n != m and one.is_relative_to(other) and not self.is_library(str(other))
        ]
        return [inside, [real.index(one) for one in real]]

    def is_library(self, path: str) -> bool:
        return bool(_LIBRARY.search(f"{path}/")) or is_inside(path, ["/usr", *self.own])


@functools.cache  # A compile asks this of a thousand headers, several times.
def real_path(path: str) -> str:
    return os.path.realpath(path)


def is_inside(path: str, folders: Iterable[str]) -> bool:
    return f"{real_path(path)}/".startswith(tuple(f"{real_path(one)}/" for one in folders))


def host_compiler(command: Command) -> str:
    """Return the path of the program that the command's `-ccbin` means."""
    named = command.host_compiler
    found = shutil.which("g++", path=named) if os.path.isdir(named) else shutil.which(named)
    if not found:
        raise NotUnderstood("its host compiler cannot be found")
    return found


def host_digest(compiler: str) -> str:
    parts = [os.path.realpath(compiler)]
    for name in ("cc1plus", "as"):
        path = _output([compiler, f"-print-prog-name={name}"]).strip()
        parts += [os.path.realpath(found)] if (found := shutil.which(path)) else []
    # `gcc` and `g++` are two drivers of one compiler. Clang has no cc1plus, and is its own.
    return fingerprint(parts[1:] if len(parts) == 3 else parts)


def portable_options(command: Command, places: Places) -> list[tuple[str, str]]:
    return [(k, places.portable(v) if is_path(k) else v) for k, v in command.options]


class _PendingScan(Result):
    compiler, arch = "nvcc", HOST
    kind: Kind = "internal"


def find(
    cache: Cache, command: Command, nvcc: str, host: str, if_new: Callable[[], object]
) -> tuple[Scan, bool]:
    """Return what the command reads, and whether that was known without the preprocessor.

    It calls `if_new` before the first scan of a command and its source.
    Raises `CalledProcessError` if the preprocessor fails, and `NotUnderstood`.
    """
    places = Places(command, nvcc)
    source = places.portable(command.source), _digest(command.source)
    libraries = list(map(places.is_library, places.roots))
    state = digest_json([portable_options(command, places), source, places.layout(), libraries])

    first = state

    def scan() -> Files:
        if state == first:
            if_new()
        return {"scan.json": canonical(to_json(_scan(command, nvcc, places)))}

    while True:
        pending = _PendingScan(scan)
        pending.kernel = f"{os.path.basename(command.source)} (headers)"
        pending.fields = {"scan": f"#{state}", "host": f"#{host}"}
        if not cache.serve(pending):
            pending.compile()
        found = from_json(Scan, json.loads(pending.files["scan.json"]))
        if pending.was_made:
            return found, False
        if not found.names:
            return _scan(command, nvcc, places), False
        now = found._replace(files=digests(found, places), names=_names(found, places))
        if now == found:
            return found, True
        # Entries never change, so the scan of these other files has a key of its own.
        state = digest_json([state, now.files, now.names])


def digests(scan: Scan, places: Places) -> dict[str, str]:
    """Return those that the scan's files have now."""
    return {name: _digest(places.real(name)) for name in scan.files}


def list_files(command: Command, nvcc: str) -> list[str]:
    """Return what the host's pass and every architecture's read, as nvcc spells it."""
    text = _output([nvcc, "-M", *command.arguments()], command.environment())
    words = re.findall(r"(?:\\ |\S)+", text.partition(" : ")[2].replace("\\\n", " "))
    return [word.replace("\\ ", " ") for word in words]


def _scan(command: Command, nvcc: str, places: Places) -> Scan:
    paths, system = list_files(command, nvcc), system_folders(command.host_compiler)
    files, leaving, asked = {}, set[str](), set[str]()
    for path in paths:
        data = Path(path).read_bytes()
        files[places.portable(path)] = digest(data)
        if not is_inside(path, [*system, *places.own]) and _UNSEEN.search(data):
            raise NotUnderstood(f"{os.path.basename(path)} uses the time, or embeds a file")
        leaving.update(map(os.fsdecode, _LEAVING.findall(data)))
        asked.update(map(os.fsdecode, _ASKED.findall(data)))
    folders = [one or "." for one in (*command.folders, *places.own, *system)]
    # A quoted name is first looked for beside the file that has it.
    beside = sorted({os.path.dirname(path) or "." for path in paths})
    folders += [one for one in beside if not is_inside(one, folders)]
    starts = [*folders, *beside]
    others = {places.portable(os.path.join(one, name)) for name in leaving for one in starts}
    present = (os.path.join(one, name) for name in asked for one in starts)
    scan = Scan(
        files,
        list(map(places.portable, paths)),
        sorted({places.portable(path) for path in present if os.path.isfile(path)} - files.keys()),
        list(dict.fromkeys(map(places.portable, folders))),
        sorted(others),
        "",
        sorted(map(places.portable, _quoted(command, nvcc, places, paths))),
    )
    return scan._replace(names=_names(scan, places))


def _quoted(command: Command, nvcc: str, places: Places, paths: list[str]) -> list[str]:
    """Return the user's files whose absolute paths reach the output."""
    own = [path for path in paths if os.path.isabs(path) and not places.is_library(path)]
    if own and not any(name in _DEBUGGING for name, _ in command.options):
        with suppress(subprocess.CalledProcessError):  # It refuses several architectures.
            text = _output([nvcc, "-E", *command.arguments()], command.environment())
            code = re.sub(r"(?m)^#.*", "", text)
            if "__builtin_FILE" not in "".join(Path(path).read_text("latin-1") for path in own):
                return [path for path in own if f'"{path}"' in code]
    return own


def system_folders(compiler: str) -> list[str]:
    command = [compiler, "-E", "-v", "-x", "c++", os.devnull]
    env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
    text = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
    listed = text.partition("search starts here:")[2].partition("End of search list")[0]
    absent = re.findall(r'ignoring nonexistent directory "(.*)"', text)
    return [*re.findall(r"(?m)^ (/.*)", listed), *absent]


def _names(scan: Scan, places: Places) -> str:
    read = {os.path.splitext(name)[1] for name in scan.files}
    ignored = tuple(suffix for suffix in _PRODUCTS if suffix not in read)
    names, seen = list[str](), set[str]()

    def walk(folder: str, label: str) -> None:
        if folder in seen or len(names) > _MOST_NAMES:
            return
        seen.add(folder)
        entries = []
        with suppress(OSError), os.scandir(folder) as found:
            entries = sorted(found, key=operator.attrgetter("name"))
        for entry in entries:
            if is_link := entry.is_symlink():
                names.append(f"{label}{entry.name} {os.readlink(entry)} {os.path.exists(entry)}")
            if entry.is_dir():
                walk(real_path(entry.path) if is_link else entry.path, f"{label}{entry.name}/")
            elif not entry.name.endswith(ignored) and not entry.name.startswith(".ninja"):
                names.append(label + entry.name)

    for folder in scan.folders:
        names.append(folder)
        walk(real_path(places.real(folder)), "")
    names += (name for name in scan.others if os.path.exists(places.real(name)))
    return digest(os.fsencode("\n".join(names))) if len(names) <= _MOST_NAMES else ""


def _digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return digest(file.read())
    except OSError:
        return ""


def _output(command: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, check=True, close_fds=False)
    return os.fsdecode(done.stdout)
