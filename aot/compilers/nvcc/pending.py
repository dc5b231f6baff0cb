"""One nvcc command that the cache can answer for."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from aot.base.atomic import write_file
from aot.base.background import Task
from aot.base.digests import canonical, digest_json
from aot.compilers.interface import Cache, Kind
from aot.compilers.nvcc import headers, staging
from aot.compilers.nvcc.command import Command
from aot.compilers.nvcc.headers import Places
from aot.formats.artifact import Files
from aot.model.arch import HOST

_TICK_NS = 10_000_000  # Files' times lag the clock by this much at most.


class Call:
    """The real nvcc, with the command as it was given."""

    def __init__(self, nvcc: str, words: Sequence[str]) -> None:
        self.nvcc, self._words = nvcc, words
        self.running: Task[subprocess.CompletedProcess[bytes]] | None = None

    def start(self) -> "Task[subprocess.CompletedProcess[bytes]]":
        if not self.running:
            self.started, self.started_at = time.perf_counter(), time.time_ns()
            words = [self.nvcc, *self._words]
            self.running = Task(lambda: subprocess.run(words, capture_output=True, close_fds=False))
        return self.running

    def finish(self) -> "subprocess.CompletedProcess[bytes]":
        """Print its messages. If it fails, so does this process."""
        done = self.start().result()
        _print(done.stdout, done.stderr)
        if done.returncode:
            raise SystemExit(exit_status(done.returncode))
        return done


def exit_status(code: int) -> int:
    return code if code >= 0 else 128 - code


class PendingCommand:
    compiler = "nvcc"

    def __init__(self, cache: Cache, call: Call, command: Command) -> None:
        """Find what it reads. Raises `CalledProcessError` and `NotUnderstood`."""
        self._call, self._command, nvcc = call, command, call.nvcc
        command.host_compiler = headers.host_compiler(command)
        self._host = headers.host_digest(command.host_compiler)
        # A command that was never scanned was never compiled, so both can run at once.
        early = call.start if cache.may_compile("nvcc") else lambda: None
        self._scan, is_direct = headers.find(cache, command, nvcc, self._host, early)
        self._is_early = bool(call.running)
        self._places = places = Places(command, nvcc)
        self.kind: Kind = "direct" if is_direct else "compile"
        self.kernel = os.path.basename(command.source)
        targets = (value for name, value in command.options if name.startswith(("--gen", "--gpu")))
        chips = re.findall(r"(?:sm|compute)_(\d+[af]?)", " ".join(targets))
        self.arch = f"sm_{chips[-1]}" if chips else HOST
        self._options = headers.portable_options(command, places)
        source, quoted = places.portable(command.source), self._scan.quoted
        is_debug = any(name == "--debug" for name, _ in command.options)
        paths = [*(places.real(one) for one in quoted), *[os.getcwd()] * is_debug]
        self.fields: Mapping[str, str] = {
            "command": f"#{digest_json([command.mode, self._options, source, places.layout()])}",
            "files": f"#{digest_json([self._scan.files, self._scan.order])}",
            "host": f"#{self._host}",
            # `__has_include` may have found a file that was then not read.
            "probes": f"#{digest_json(self._scan.found)}",
            **({"paths": f"#{digest_json(paths)}"} if paths else {}),
        }

    def describe(self) -> Mapping[str, str]:
        found: dict[str, str] = {"target architecture": self.arch}
        for name, value in self._options:
            macro, _, text = value.partition("=")
            if name == "--define-macro" and macro.isidentifier():
                found[f"macro {macro}"] = text if re.fullmatch(r"-?[0-9.]{0,9}", text) else "text"
        own = [
            name
            for name in self._scan.order
            if not self._places.is_library(self._places.real(name))
        ]
        for name in [self._scan.order[0], *own[:100]]:
            found[f"source file {os.path.basename(name)}"] = f"#{self._scan.files[name][:16]}"
        return found

    def unit(self) -> Files:
        return staging.unit(self._command, self._places, self._scan, self._host)

    def compile(self) -> Files | None:
        done, self.started = self._call.finish(), self._call.started
        if headers.digests(self._scan, self._places) != self._scan.files:
            return None  # A file changed meanwhile, so the key is not this output's.
        paths = map(self._places.real, (*self._scan.files, *self._scan.found))
        since = self._call.started_at - _TICK_NS
        if self._is_early and any(os.stat(path).st_ctime_ns > since for path in paths):
            return None  # It may have changed after nvcc had read it, and before the scan did.
        output, places = Path(self._command.output).read_bytes(), self._places
        where = canonical(digest_json([os.getcwd(), places.roots]))
        return {"output": output, "built at": where, **staging.messages(done, places.roots)}

    def load(self, files: Files) -> None:
        command, roots = self._command, self._places.roots
        if self._call.running:
            self._call.running.wait()  # It writes the same files.
        if not os.path.isdir(os.path.dirname(command.output) or "."):
            raise FileNotFoundError("the output's folder does not exist")
        write_file(os.path.realpath(command.output), files["output"])
        if command.dependency_file:
            paths = [self._places.real(name).replace(" ", "\\ ") for name in self._scan.order]
            target = command.dependency_target or command.output
            text = f"{target} : " + " \\\n    ".join(paths) + "\n"
            text += "".join(f"\n{path}:\n" for path in paths[1:] if command.has_phony_targets)
            Path(command.dependency_file).write_bytes(os.fsencode(text))

        def spelled(text: bytes) -> bytes:
            return re.sub(rb"\0(\d+)\0", lambda match: os.fsencode(roots[int(match[1])]), text)

        _print(spelled(files["stdout"]), spelled(files["stderr"]))

    def contradicts(self, stored: Files, fresh: Files) -> bool:
        # nvcc names some symbols after the source's path, so only builds at one place compare.
        ours, theirs = (staging.without_process_id(one["output"]) for one in (stored, fresh))
        return stored["built at"] == fresh["built at"] and ours != theirs


def _print(output: bytes, errors: bytes) -> None:
    for stream, data in ((sys.stdout, output), (sys.stderr, errors)):
        stream.buffer.write(data)
        stream.flush()
