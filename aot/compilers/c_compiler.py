"""Find, run and fingerprint the C compiler, which links libraries."""

import os
import re
import shlex
import shutil
import subprocess

from aot.base.digests import digest_json
from aot.errors import BuildError
from aot.inputs.fingerprint import fingerprint

# What a compiler or its wrapper needs in order to start. Variables such as CPATH would be inputs
# that no key holds. Whatever these change of the bytes shows in `describe_cc`.
_INHERITED = re.compile(r"PATH|HOME|USER|LOGNAME|LD_LIBRARY_PATH|(XDG|S?CCACHE)_\w+")


def find_cc() -> list[str]:
    """Return the command in `$CC`, or the first usual compiler. Raises `BuildError` if absent."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise BuildError(f"CC is no command: {error}. Quote it as for a shell.") from None
    for command in [chosen] if chosen else (["cc"], ["gcc"], ["clang"]):
        if path := shutil.which(command[0]):
            return [os.path.abspath(path), *command[1:]]
    raise BuildError(
        f"the C compiler {chosen[0] if chosen else 'cc'!r} was not found, and linking needs it. "
        "Install gcc, or name a compiler in CC."
    )


def run_cc(cc: list[str], *args: str, cwd: str | None = None) -> subprocess.CompletedProcess[str]:
    """Run the C compiler in the folder `cwd`. Raises `BuildError` if it fails."""
    done = _run([*cc, *args], cwd, TMPDIR=cwd or "/tmp")
    if not done.returncode:
        return done
    if re.search("No space left|quota exceeded|File too large|File size limit", done.stderr):
        advice = "Free some space in the temporary folder, or name another in TMPDIR."
    else:
        advice = (
            "Of your variables it gets only PATH, HOME, USER, LD_LIBRARY_PATH and those of XDG and "
            "ccache. If it needs another, put that in the command: CC='env NAME=value gcc'."
        )
    raise BuildError(f"the C compiler {cc[0]} failed:\n{done.stderr.strip()[-4000:]}\n{advice}")


def describe_cc(cc: list[str]) -> dict[str, str]:
    """Return the compiler's version, and a digest of its programs and of the options they get."""
    # `-###` prints the commands of a link, so it shows what a wrapper or a settings file adds.
    # With `-save-temps`, they name no temporary file.
    dry_run = run_cc(cc, "-###", "-save-temps", "-shared", "-x", "c", os.devnull).stderr
    commands = [line for line in dry_run.splitlines() if re.match(r' "?[\w/]', line)]
    names = [*cc, *(line.split()[0].strip('"') for line in commands)]
    names.append(run_cc(cc, "-print-prog-name=ld").stdout.strip())
    programs = list(dict.fromkeys(map(os.path.realpath, filter(None, map(shutil.which, names)))))
    options = [re.sub(r'/[^\s"]*', "", line) for line in commands]
    files = fingerprint([*programs, *_libraries_on_path(programs)])
    version = run_cc(cc, "--version").stdout.strip().partition("\n")[0]
    return {"version": version, "cc": digest_json([files, cc[1:], options])}


def _libraries_on_path(programs: list[str]) -> list[str]:
    """Return the shared libraries that these programs load through LD_LIBRARY_PATH."""
    folders = set(
        map(os.path.normpath, re.findall("[^:;]+", os.environ.get("LD_LIBRARY_PATH", "")))
    )
    found = []
    for program in programs if folders else ():
        # With this variable, the dynamic linker lists the libraries and does not run the program.
        listing = _run([program, "--version"], None, LD_TRACE_LOADED_OBJECTS="1").stdout
        found += re.findall(r"=> (/.*) \(0x", listing)
    return [path for path in found if os.path.dirname(os.path.normpath(path)) in folders]


def _run(command: list[str], cwd: str | None, **more: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    # ccache's settings can make it return a stale object, so it only passes the command on.
    env = {"PATH": os.defpath, **env, "LC_ALL": "C", "CCACHE_DISABLE": "1", **more}
    try:
        return subprocess.run(
            command, cwd=cwd, env=env, input="", capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}. Check CC.") from None
