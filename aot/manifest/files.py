"""Find and load the manifests under some paths, and report all their errors at once."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from aot.errors import ManifestError, Problem
from aot.manifest import document
from aot.manifest.model import Manifest
from aot.manifest.nodes import Node, Problems
from aot.manifest.reader import kernel_name, read_manifest
from aot.manifest.tuning import read_winners, tuning_path
from aot.model.arch import TARGETS

# In a folder, a YAML file with none of these keys is something else, such as a kernel's data.
_MANIFEST_KEY = re.compile(
    rb"""(^|[\r\n{,])[ \t]*["']?(kernel|entry|factory|capture|expr|arch)["']?[ \t]*:"""
)
_KEYS = {"kernel", "entry", "factory", "capture", "expr", "arch"}
_MAX_SHOWN = 100


def load(
    paths: Iterable[str | os.PathLike[str]],
    targets: Collection[str] = TARGETS,
    *,
    candidates: bool = False,
) -> list[Manifest]:
    """The manifests that `paths` name. `targets` are the architectures that may be built.

    With `candidates`, a variant has a point for each combination of `tune`, and not just for the
    one that won.
    """
    manifests: list[Manifest] = []
    faults: list[Problem] = []
    kernels: dict[str, str] = {}
    seen: set[Path] = set()
    for given in map(Path, paths):
        in_folder, any_found = given.is_dir(), False
        for path in _yaml_files(given, faults) if in_folder else [given]:
            problems = Problems(str(path))
            try:
                with path.open("rb") as file:
                    data = file.read(document.MAX_BYTES + 1)
            except OSError as error:
                faults.append(Problem(str(path), 0, "", f"{error.strerror}. Check the path."))
                any_found = True
                continue
            root = problems.attempt(document.parse, data, problems)
            if in_folder and not _is_manifest(root, data):
                continue
            any_found = True
            if path.resolve() in seen:
                continue
            seen.add(path.resolve())
            if root is not None:
                beside = Problems(str(tuning_path(path)))
                winners = read_winners(tuning_path(path), beside)
                faults += beside.found
                with problems.catching():
                    used = {} if candidates else winners
                    manifests.append(read_manifest(root, path, targets, problems, used, candidates))
                with problems.catching():
                    name, line = kernel_name(root)
                    if kernels.setdefault(name, f"{path}:{line}") != f"{path}:{line}":
                        message = f"{name!r} is also the kernel of {kernels[name]}. Rename one."
                        problems.add(line, "kernel", message)
            faults += sorted(problems.found, key=lambda problem: problem.line)
        if not any_found:
            message = "no manifest (.yaml or .yml) is under this folder. `aot init` writes one."
            faults.append(Problem(str(given), 0, "", message))
    if faults:
        lines = [str(fault) for fault in faults[:_MAX_SHOWN]]
        if len(faults) > _MAX_SHOWN:
            lines.append(f"and {len(faults) - _MAX_SHOWN} more")
        raise ManifestError("\n".join(lines), faults)
    return manifests


def _is_manifest(root: Node | None, data: bytes) -> bool:
    if root is None:
        # It did not parse, so look for the keys in bytes of any encoding.
        return bool(_MANIFEST_KEY.search(re.sub(rb"[\x00\x80-\xff]", b"", data)))
    return isinstance(root.value, dict) and not _KEYS.isdisjoint(root.value)


def _yaml_files(folder: Path, faults: list[Problem]) -> Iterator[Path]:
    """The YAML files under a folder and its links. What cannot be listed goes to `faults`."""

    def unreadable(error: OSError) -> None:
        message = f"{error.strerror}, so its manifests are unknown. Fix that, or name other paths."
        faults.append(Problem(str(error.filename), 0, "", message))

    visited = {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        wanted = sorted(name for name in folders if not name.startswith("."))
        folders.clear()
        for name in wanted:
            # A link to a folder above would bring in everything beside the one that was named.
            real = Path(parent, name).resolve()
            if real not in visited and real not in folder.resolve().parents:
                visited.add(real)
                folders.append(name)
        for name in sorted(files):
            if name.lower().endswith((".yaml", ".yml")) and not name.startswith("."):
                yield Path(parent, name)
