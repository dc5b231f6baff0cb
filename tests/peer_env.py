"""A second environment, for tests that need torch or another large package.

tvm-ffi imports torch whenever it is installed, which would add seconds to every process that
the other tests start. So torch lives here, on top of the running environment's packages.
"""

import fcntl
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv-peers"
TORCH = "torch==2.13.0"
# Importing these writes the bytecode that the tests need. Compiling every installed file would
# take minutes, and a compile server writes none.
IMPORTS = {
    "torch": "torch._inductor.compile_fx, torch.testing",
    "jax": "jax.numpy",
    "quack-kernels": "quack.rmsnorm, quack.softmax",
    "flash-attn-4": "flash_attn.cute",
}


def peer_python(*requirements, dependencies=True, base=sys.executable):
    """The Python of an environment with this checkout, torch and the pinned `requirements`.

    It also has the packages of the Python `base`. Callers with the same one share the environment,
    and each requirement is installed once. With `dependencies=False`, what the requirements
    themselves ask for is left out.
    """
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        prefix = Path(base).parent.parent
        home = FOLDER / prefix.name.lstrip(".")
        _create(home, sysconfig.get_path("purelib", vars={"base": prefix}))
        _install(home, [TORCH])
        _install(home, requirements, *([] if dependencies else ["--no-deps"]))
    return str(home / "bin" / "python")


def _create(home, inherited):
    # `addsitedir`, unlike a bare path, also reads the .pth files by which the DSL is found.
    links = f"{ROOT}\nimport site; site.addsitedir({inherited!r})\n"
    origin = f"{sys.version}\n{links}"
    stamp = home / "origin"
    if stamp.exists() and stamp.read_text() == origin:
        return
    shutil.rmtree(home, ignore_errors=True)
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "checkout.pth").write_text(links)
    (home / "installed").touch()
    stamp.write_text(origin)


def _install(home, requirements, *options):
    record = home / "installed"
    installed = dict(line.split("==") for line in record.read_text().split())
    wanted = dict(requirement.split("==") for requirement in requirements)
    if wanted.items() <= installed.items():
        return
    command = [sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install"]
    command += ["--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt"]
    command += [*options, *requirements]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"could not install {requirements}:\n{done.stderr}"
    if modules := [IMPORTS[name] for name in wanted if name in IMPORTS]:
        command = [home / "bin" / "python", "-I", "-c", f"import {', '.join(modules)}"]
        subprocess.run(command, capture_output=True)  # The tests report what does not import.
    record.write_text("".join(f"{name}=={pin}\n" for name, pin in (installed | wanted).items()))
