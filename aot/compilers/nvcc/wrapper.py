"""Put a wrapper in nvcc's place, wherever a program would look for it.

Libraries run `$CUDA_HOME/bin/nvcc`, or find the toolkit from the `nvcc` on PATH. So the wrapper
lies in a mirror of the toolkit, whose other entries are links to the real ones.
"""

import hashlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping

from aot.compilers.nvcc import toolkit

# Each of these may name an nvcc.
_PROGRAMS = (
    *("FLASHINFER_NVCC", "PYTORCH_NVCC", "CUDACXX"),
    *("DG_JIT_NVCC_COMPILER", "DJ_JIT_NVCC_COMPILER"),
)
_SCRIPT = """\
#!/bin/sh
case "$AOT_JIT" in 1|[Tt][Rr][Uu][Ee]) ;; *) false ;; esac || exec {nvcc} "$@"
{variable}={nvcc} exec {python} -c {code} {mirror} "$@"
"""
_START = "from aot.cache import process; process.run_program('nvcc')"
_MARK = "aot-bin"


def environment(env: Mapping[str, str], home: str) -> dict[str, str]:
    """Return the variables that lead to wrappers, which are made under `home`. Raises `OSError`."""
    found, path = {}, env.get("PATH", os.defpath)
    if (nvcc := shutil.which("nvcc", path=path)) and not _is_wrapper(nvcc):
        found["PATH"] = os.pathsep.join([f"{_mirror(nvcc, home)}/{_MARK}", path])
    homes = {name: env[name] for name in toolkit.HOMES if env.get(name)}
    for name, folder in (homes or ({} if nvcc else {"CUDA_HOME": toolkit.DEFAULT_HOME})).items():
        if os.access(own := f"{folder}/bin/nvcc", os.X_OK) and not _is_wrapper(own):
            found |= {name: _mirror(own, home), f"AOT_OWN_{name}": env.get(name, "")}
    for name in _PROGRAMS:
        if os.path.isabs(own := env.get(name, "")) and os.path.isfile(own) and not _is_wrapper(own):
            found[name] = f"{_mirror(own, home)}/bin/nvcc"
    return found


def _is_wrapper(nvcc: str) -> bool:
    return os.path.isdir(os.path.join(os.path.dirname(nvcc), "..", _MARK))


def _mirror(nvcc: str, home: str) -> str:
    """Libraries key their own caches on this path, so it stays the same from run to run."""
    programs = os.path.dirname(nvcc := os.path.abspath(nvcc))
    top, package = os.path.dirname(programs), os.path.normpath(f"{__file__}/../../../..")
    names = sorted(set(os.listdir(top)) - {"bin"}), sorted(set(os.listdir(programs)) - {"nvcc"})
    inputs = ascii([nvcc, names, sys.executable, package, _SCRIPT, _START]).encode()
    if os.path.isdir(mirror := f"{home}/{hashlib.sha256(inputs).hexdigest()[:16]}"):
        return mirror
    os.makedirs(home, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as temporary:
        code = f"import sys; sys.path[0] = {package!r}; {_START}"
        words = {"nvcc": nvcc, "python": sys.executable, "code": code, "mirror": f"{mirror}:{top}"}
        script = _SCRIPT.format(
            variable=toolkit.REAL, **{k: shlex.quote(v) for k, v in words.items()}
        )
        for folder in ("bin", _MARK):
            os.makedirs(f"{temporary}/new/{folder}")
            with open(path := f"{temporary}/new/{folder}/nvcc", "w") as file:
                file.write(script)
            os.chmod(path, 0o755)
        if not os.access(path, os.X_OK):
            raise PermissionError(f"programs cannot be run from {home}")
        for name in names[0]:
            os.symlink(f"{top}/{name}", f"{temporary}/new/{name}")
        for name in names[1]:
            os.symlink(f"{programs}/{name}", f"{temporary}/new/bin/{name}")
        try:
            os.rename(f"{temporary}/new", mirror)
        except OSError:
            if not os.path.isdir(mirror):  # Otherwise another process was first.
                raise
    return mirror
