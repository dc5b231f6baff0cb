"""Take a command and its files out of a program, and run it where only nvcc is installed.

The toolkit's headers and the system's stay out of a unit, which has only their digests. So a
record holds nothing of NVIDIA's toolkit, and a worker must have the same ones.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aot.base.digests import canonical, digest
from aot.compilers.nvcc import headers, toolkit
from aot.compilers.nvcc.command import SEARCH_VARIABLES, Command, is_path, parse
from aot.compilers.nvcc.headers import Places, Scan
from aot.formats.artifact import Files

_TOOLKIT = "<toolkit>"


def unit(command: Command, places: Places, scan: Scan, host: str) -> Files:
    own, system = headers.real_path(places.own[0]), headers.system_folders(command.host_compiler)

    def provided(path: str) -> str | None:
        """Return where a worker has its own copy of `path`, if it does."""
        if headers.is_inside(path, [own]):
            return _TOOLKIT + headers.real_path(path).removeprefix(own)
        return headers.real_path(path) if headers.is_inside(path, system) else None

    paths = [places.real(name) for name in (*scan.order, *scan.found)]
    files = {f"file {os.path.abspath(p)}": Path(p).read_bytes() for p in paths if not provided(p)}
    given = {
        "mode": command.mode,
        "source": command.source,
        "options": [[k, (is_path(k) and provided(v)) or v] for k, v in command.options],
        "provided": [found for one in command.folders if (found := provided(one or "."))],
        "roots": places.roots,
        "folder": os.getcwd() if not all(map(os.path.isabs, command.folders)) else "/",
        "host": [os.path.basename(command.host_compiler), host],
        "read": sorted(scan.files.values()),
    }
    return {"command.json": canonical(given), **files}


def build(unit: Files) -> Files:
    # nvcc names some symbols after the source's path, so every worker uses the same one.
    stage = f"/tmp/aot-nvcc-{digest(unit['command.json'])[:32]}"
    try:
        os.mkdir(stage, 0o700)
    except OSError:
        os.mkdir(stage := os.path.abspath("stage"))
    try:
        return _build(unit, stage)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _build(unit: Files, stage: str) -> Files:
    given, nvcc = json.loads(unit["command.json"]), toolkit.find() or "nvcc"

    def staged(path: str) -> str:
        if path.startswith(_TOOLKIT):
            return path.replace(_TOOLKIT, toolkit.include_folders(nvcc)[0], 1)
        is_moved = os.path.isabs(path) and path not in given["provided"]
        return stage + os.path.normpath(path) if is_moved else path

    for name, data in unit.items():
        if name.startswith("file /"):
            (path := Path(stage + os.path.normpath(name[5:]))).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(data)
    os.makedirs(folder := stage + os.path.normpath(f"/{given['folder']}"), exist_ok=True)
    os.chdir(folder)
    moved = [(name, staged(value) if is_path(name) else value) for name, value in given["options"]]
    for name, value in moved:
        if is_path(name) and name != "--pre-include" and os.path.abspath(value).startswith(stage):
            os.makedirs(value, exist_ok=True)
    recorded = Command(staged(given["source"]), given["mode"], moved, given["host"][0])
    # A record is not trusted to hold only known options, so its command is read like any other.
    env = {
        name: value for name, value in recorded.environment().items() if name in SEARCH_VARIABLES
    }
    command = parse([recorded.mode, *recorded.arguments()], env)
    command.host_compiler = headers.host_compiler(command)
    if headers.host_digest(command.host_compiler) != given["host"][1]:
        raise ValueError(
            f"it was recorded with another {given['host'][0]}. Build in the same image"
        )
    read = {path: digest(Path(path).read_bytes()) for path in _listed(command, nvcc)}
    if set(read.values()) != set(given["read"]):
        other = next((path for path, one in read.items() if one not in given["read"]), "a header")
        raise ValueError(f"{other} is not as it was for the record. Build in the same image")
    output, mapping = f"{stage}/output", ["--compiler-options", f"-ffile-prefix-map={stage}="]
    words = [nvcc, command.mode, *command.arguments(), *mapping, "--output-file", output]
    done = subprocess.run(words, env=command.environment(), capture_output=True)
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").replace(stage, ""))
    made = {"output": without_process_id(Path(output).read_bytes()), "built at": b"a worker"}
    return made | messages(done, [stage + os.path.normpath(root) for root in given["roots"]])


def _listed(command: Command, nvcc: str) -> list[str]:
    with suppress(subprocess.CalledProcessError):
        return headers.list_files(command, nvcc)
    raise ValueError("it reads a header that is not here. Build in the same image as the record's")


def messages(done: "subprocess.CompletedProcess[bytes]", roots: Sequence[str]) -> dict[str, bytes]:
    """Return what nvcc printed, with the number of each folder, between zeros, in its place."""
    numbers = {os.fsencode(root): n for n, root in reversed(list(enumerate(roots)))}
    pattern = b"|".join(re.escape(root) + b"(?=/)" for root in sorted(numbers, key=len)[::-1])
    streams = {"stdout": done.stdout, "stderr": done.stderr}
    return {k: re.sub(pattern, lambda m: b"\0%d\0" % numbers[m[0]], v) for k, v in streams.items()}


def without_process_id(output: bytes) -> bytes:
    """An object's table of symbols names a temporary file, and nothing refers to that symbol."""
    return re.sub(rb"(?<=\0tmpxft_)[0-9a-f]{8}(?=_[-\w.]*\.cudafe1\.cpp\0)", b"0" * 8, output)
