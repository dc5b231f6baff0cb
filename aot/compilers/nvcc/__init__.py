"""nvcc, as a `Compiler`. It is a program, so a wrapper stands in its place.

A compile's unit is its command and the files that it read. Its artifact is the output and nvcc's
messages. A second kind of entry lists those files, so that a hit need not run the preprocessor.
"""

import importlib
import os
import re
import subprocess
from collections.abc import Sequence

from aot.base.digests import digest_json
from aot.compilers.interface import Cache, Fields
from aot.compilers.nvcc import toolkit
from aot.errors import CompatibilityError
from aot.formats.artifact import Files
from aot.inputs.fingerprint import fingerprint as digest_files

NAME = "nvcc"
KEY_VERSION = 1
OLDEST, NEWEST = 12, 13


def is_installed() -> bool:
    return toolkit.find() is not None


def fingerprint(portable: bool) -> Fields:
    if not (nvcc := toolkit.find()):
        raise CompatibilityError("nvcc is not installed here. Put it on PATH, or set CUDA_HOME.")
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    version = re.search(r"\bV((\d+)[.0-9]+)", said)
    if not version or not OLDEST <= int(version[2]) <= NEWEST:
        raise CompatibilityError(
            f"nvcc {version[1] if version else 'at ' + nvcc} is not supported. cute-aot works with "
            f"CUDA {OLDEST} to {NEWEST}. Upgrade cute-aot, or leave nvcc out with --compilers."
        )
    tools = f"#{digest_files(toolkit.tools(nvcc))}"
    return {"nvcc": tools, "version": version[1], "platform": os.uname().machine}


def pin(named: str | None) -> dict[str, str]:
    """Digest all that a command could read without naming it, for a library's own cache.

    `named` is the library's choice of nvcc. Raises `CompatibilityError` if not all can be known.
    """
    from aot.compilers.nvcc import command, headers

    try:
        if not (nvcc := toolkit.resolve(named) if named else toolkit.find()):
            raise command.NotUnderstood("it is not installed")
        # Variables can add options to any command, and folders with them.
        bare = command.parse(["--cubin", "k.cu"], os.environ)
        folders = [one for one in bare.folders if one not in ("", ".")]
        if not toolkit.is_whole(nvcc) or not all(map(os.path.isabs, folders)):
            raise command.NotUnderstood("it is a script, or a variable names a relative folder")
        host = headers.host_compiler(bare)
        folders += [*toolkit.include_folders(nvcc), *headers.system_folders(host)]
    except (command.NotUnderstood, OSError, subprocess.CalledProcessError) as error:
        raise CompatibilityError(f"nvcc's inputs are not known: {error}.") from None
    return {
        "nvcc": f"#{digest_files(toolkit.tools(nvcc))}",
        "host": f"#{headers.host_digest(host)}",
        "variables": f"#{digest_json(bare.options)}",
        "headers": f"#{digest_files(folders)}",
    }


def intercept(cache: Cache) -> None:
    """A wrapper's process hands its one compile to the cache itself."""


def wrap(folder: str) -> dict[str, str]:
    """Make wrappers under `folder`, and return the variables that lead programs to them."""
    from aot.compilers.nvcc import wrapper

    return wrapper.environment(os.environ, folder)


def run(cache: Cache, arguments: Sequence[str]) -> None:
    """Do what nvcc would. The first argument is the wrapper's mirror, and its toolkit."""
    from aot.compilers.nvcc import command, pending

    nvcc, (mirror, _, top) = toolkit.find() or "nvcc", arguments[0].partition(":")
    words = [word.replace(mirror, top) for word in arguments[1:]]
    if not command.compiles(words):
        raise SystemExit(pending.exit_status(subprocess.call([nvcc, *words], close_fds=False)))
    call = pending.Call(nvcc, words)
    try:
        if not toolkit.is_whole(nvcc):
            raise command.NotUnderstood("this nvcc is a script, which could run anything")
        found = pending.PendingCommand(cache, call, command.parse(words, os.environ))
        if not cache.serve(found):
            found.compile()  # A dry run needs the output too, because it will be linked.
    except command.NotUnderstood as error:
        sources = (os.path.basename(word) for word in words if word.endswith(".cu"))
        cache.bypass(NAME, next(sources, NAME), str(error))
        call.finish()
    except subprocess.CalledProcessError:
        call.finish()  # nvcc says what is wrong. If nothing is, this compile was not looked up.
        cache.bypass(NAME, NAME, "its headers could not be listed")


def build_variables() -> dict[str, str]:
    return toolkit.variables()


def preload() -> None:
    importlib.import_module("aot.compilers.nvcc.staging")


def build(unit: Files) -> Files:
    from aot.compilers.nvcc import staging

    return staging.build(unit)
