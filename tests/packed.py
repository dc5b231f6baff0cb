"""Installing a release's wheel, and launching on a host that has nothing but what it was given."""

import os
import sys
import venv

from projects import ROOT, run

# The compiler cannot be imported, no program is on PATH, and any attempt to connect fails.
ISOLATE = """
import os, sys
sys.modules["cutlass"], os.environ["PATH"] = None, ""
vars(os).pop("memfd_create", None)  # as in conda-forge's Python
def refuse(event, args):
    assert event != "socket.connect", args
sys.addaudithook(refuse)
"""


def pip(*args):
    """Run pip with no index, so that it needs no network."""
    options = "--no-index", "--no-deps", "--no-cache-dir", "--disable-pip-version-check"
    return run([sys.executable, "-m", "pip", *args, *options * ("uninstall" not in args)])


class Host:
    """A virtual environment that also sees this one's packages, with no store and no home."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.empty = folder / "bin/python", folder / "empty"
        self.empty.mkdir()
        (self.packages,) = folder.glob("lib/*/site-packages")
        inherited = [str(ROOT), *filter(os.path.isabs, sys.path[1:])]
        (self.packages / "inherited.pth").write_text("\n".join(inherited))

    def pip(self, *args):
        done = pip("--python", self.python, *args)
        assert done.returncode == 0, done.stdout + done.stderr

    def run(self, *args, **env):
        # Not even root can make a folder under /dev/null.
        homeless = {"HOME": os.devnull, "XDG_CACHE_HOME": ""}
        return run([self.python, *args], cwd=self.empty, **{**homeless, **env})

    def execute(self, code, *args, **env):
        return self.run("-c", ISOLATE + code, *args, **env)
