"""Programs that the tests take from Debian: Chromium, Prometheus, nginx and tools for OCI images.

One that is not on PATH is unpacked from Debian's packages into `.services`. Nothing is installed
on the system, so this needs no root and starts no service.
"""

import fcntl
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

SERVICES = Path(__file__).resolve().parent.parent / ".services"
# By program: its other names, the packages that may hold it, and its path in them.
PROGRAMS = {
    "chromium": (("chromium-browser", "google-chrome"), ["chromium"], "usr/lib/chromium/chromium"),
    "promtool": ((), ["promtool", "prometheus"], "usr/bin/promtool"),
    "prometheus": ((), ["prometheus"], "usr/bin/prometheus"),
    "nginx": ((), ["nginx"], "usr/sbin/nginx"),
    "tinyproxy": ((), ["tinyproxy-bin"], "usr/bin/tinyproxy"),
    "ssh-keygen": ((), ["openssh-client"], "usr/bin/ssh-keygen"),
    "openssl": ((), ["openssl"], "usr/bin/openssl"),
    "debootstrap": ((), ["debootstrap"], "usr/sbin/debootstrap"),
    "skopeo": ((), ["skopeo"], "usr/bin/skopeo"),
    "umoci": ((), ["umoci"], "usr/bin/umoci"),
}


def need(name):
    """The path of a program."""
    if found := next(filter(None, map(shutil.which, (name, *PROGRAMS[name][0]))), None):
        return found
    launcher = SERVICES.resolve() / f"{name}-unpacked" / name
    launcher.parent.mkdir(parents=True, exist_ok=True)
    with (launcher.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not launcher.exists():
            _unpack(name, launcher.parent)
        # A launcher holds absolute paths, which go stale when the checkout moves.
        if not launcher.exists() or f"={launcher.parent}/fonts.conf" not in launcher.read_text():
            _write_launcher(launcher)
    return str(launcher)


def _unpack(name, root):
    """Unpack a program's package, and those of its dependencies that the system lacks."""
    advice = f"The tests need {name}, and apt could not fetch it. Install it, and put it on PATH."
    assert shutil.which("apt-get"), advice
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "partial").mkdir()
        places = (f"-oDir::{key}={folder}" for key in ("State::Lists", "Cache", "Cache::Archives"))
        apt = ["apt-get", "-qq", "-oDebug::NoLocking=1", *places]
        subprocess.run([*apt, "update"], capture_output=True)
        apt += ["install", "--download-only", "--reinstall", "--no-install-recommends"]
        attempts = (subprocess.run([*apt, one], capture_output=True) for one in PROGRAMS[name][1])
        assert any(done.returncode == 0 for done in attempts), advice
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)


def _write_launcher(path):
    root = path.parent
    libraries = ":".join({str(one.parent): None for one in root.glob("**/lib*.so*")})
    fonts = f"<dir>{root}/usr/share/fonts</dir><dir>/usr/share/fonts</dir>"
    (root / "fonts.conf").write_text(f"<fontconfig>{fonts}<cachedir>{root}</cachedir></fontconfig>")
    settings = f"LD_LIBRARY_PATH={libraries}", f"FONTCONFIG_FILE={root}/fonts.conf"
    command = shlex.join(["env", *settings, str(root / PROGRAMS[path.name][2])])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
