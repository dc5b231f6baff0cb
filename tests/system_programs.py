"""Chromium and promtool, which neither PyPI nor conda-forge has.

Run as a script, it gets what is lacking from apt, as far as it may, and says what it could not.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

UNPACKED = Path(__file__).resolve().parent.parent / ".services" / "promtool"
ADVICE = {
    "chromium": "Install Chromium or Chrome (on Debian: sudo apt-get install chromium)",
    "promtool": "Install Prometheus's promtool (on Debian: sudo apt-get install prometheus)",
}
_OTHER_NAMES = {"chromium": ("chromium-browser", "google-chrome")}


def find(name):
    names = (name, *_OTHER_NAMES.get(name, ()), UNPACKED / name)
    return next(filter(None, map(shutil.which, names)), None)


def lacking(name):
    return f"The dashboard's tests need {name} on PATH. {ADVICE[name]}, and run `make test` again."


def need(name):
    assert find(name), lacking(name)
    return find(name)


def _apt(*args, cwd=None):
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    return subprocess.run(["apt-get", "-qq", *args], cwd=cwd, env=env, capture_output=True)


def _unpack_promtool():
    """Installing the package would need root, and would start a Prometheus server."""
    # Newer releases of Debian give promtool a package of its own.
    for package in ("promtool", "prometheus"):
        with tempfile.TemporaryDirectory() as folder:
            if _apt("download", package, cwd=folder).returncode == 0:
                subprocess.run(["dpkg-deb", "-x", *Path(folder).glob("*.deb"), folder], check=True)
                UNPACKED.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(folder, "usr/bin/promtool"), UNPACKED)
                return


def main():
    if all(map(find, ADVICE)):
        return
    if shutil.which("apt-get"):
        print("Getting the programs that the dashboard's tests need from apt.", flush=True)
        if os.geteuid() == 0:
            _apt("update")
            if not find("chromium"):
                done = _apt("install", "--yes", "--no-install-recommends", "chromium")
                sys.stderr.buffer.write(done.stderr if done.returncode else b"")
        if not find("promtool"):
            _unpack_promtool()
    # The other tests can still run. Those that need a program fail with the same words.
    for name in ADVICE:
        if not find(name):
            print(lacking(name), file=sys.stderr)


if __name__ == "__main__":
    main()
