"""Build a Dockerfile into a folder, on a minimal Debian, with no container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import services
from projects import ROOT
from system_programs import need

WORK = ROOT / ".aot/deploy"
# Docker's Python reads Debian's time zones, and conda-forge's must be told to.
ENV = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "PYTHONTZPATH": "/usr/share/zoneinfo"}
# Other people's images cannot be pulled. These have the same programs, users and entry points.
STAND_INS = {
    "redis:8": """
        FROM debian:bookworm
        CONDA redis-server
        USER 999:999
        WORKDIR /data
    """,
    "chrislusf/seaweedfs:4.18": """
        FROM debian:bookworm
        CONDA weed
        USER 1000:1000
        WORKDIR /data
        ENTRYPOINT ["sh", "-c", "shift; exec weed server -volume.max=0 \\"$@\\"", "sh"]
    """,
    "haproxy:3.2-alpine": """
        FROM debian:bookworm
        RUN apt-get update && apt-get install --yes --no-install-recommends haproxy
        USER 99:99
    """,
}
# What an install step needs from this machine to reach its package registries.
_HOST_FILES = "/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt"
_HOST_VARIABLES = re.compile(r"PIP_(CERT|INDEX_URL|DEFAULT_TIMEOUT)|(https?|no)_proxy", re.I)


@dataclass
class Image:
    root: Path
    env: dict = field(default_factory=ENV.copy)
    user: str = "0:0"
    workdir: str = "/"
    entrypoint: list = field(default_factory=list)
    health: list | None = None


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def steps(text):
    """Each instruction of a Dockerfile, with the defaults of its build arguments filled in."""
    lines, defaults = re.sub(r"\\\n", "", re.sub(r"(?m)^\s*#.*\n", "", text)).splitlines(), {}
    for word, rest in (line.split(None, 1) for line in lines if line.strip()):
        if word == "ARG":
            defaults.update([rest.split("=", 1)])
        else:
            yield word, Template(rest).safe_substitute(defaults)


def load(name, *, build=False):
    """The image that a file of `deploy/` names. Unless `build` is set, it was built earlier."""
    own = re.fullmatch(r"(?:deploy/Dockerfile\.|cute-aot-)(\w+)(:.*)?", name)
    text = (ROOT / f"deploy/Dockerfile.{own[1]}").read_text() if own else STAND_INS[name]
    image = Image(WORK / "images" / (own[1] if own else re.sub(r"\W", "-", name)))
    for word, rest in steps(text):
        if word == "ENV":
            image.env |= dict(pair.split("=", 1) for pair in shlex.split(rest))
        elif word in ("USER", "WORKDIR"):
            setattr(image, word.lower(), rest)
        elif word == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        elif word == "HEALTHCHECK":
            image.health = json.loads(rest.partition(" CMD ")[2])
        elif word != "EXPOSE" and build:
            print(f"{name}: {word} {' '.join(rest.split())}", flush=True)
            {"FROM": _start, "COPY": _copy, "RUN": _run, "CONDA": _conda}[word](image, rest)
    return image


def _start(image, base):
    python, suite = re.fullmatch(r"(?:python:([\d.]+)-slim-|debian:)(\w+)", base).groups()
    debian = WORK / f"debian-{suite}"
    if not (debian / "ready").exists():
        shutil.rmtree(debian, ignore_errors=True)
        WORK.mkdir(parents=True, exist_ok=True)
        scripts = Path(need("debootstrap")).parent / "usr/share/debootstrap"
        env = {**os.environ, **({"DEBOOTSTRAP_DIR": str(scripts)} if scripts.exists() else {})}
        options = "--variant=minbase", "--include=ca-certificates,netbase,tzdata,wget"
        call("unshare", "--mount", need("debootstrap"), *options, suite, debian, env=env)
        # As in Docker's images, installing a package starts no service.
        (debian / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (debian / "usr/sbin/policy-rc.d").chmod(0o755)
        (debian / "ready").touch()
    shutil.rmtree(image.root, ignore_errors=True)
    image.root.parent.mkdir(exist_ok=True)
    call("cp", "--archive", debian, image.root)
    if python:
        prefix = WORK / f"python-{python}"
        if not (prefix / "bin/python").exists():
            call(sys.executable, services.__file__, f"python {python}.*", prefix)
        call("cp", "--archive", prefix, image.root / "opt/python")
        _run(image, "/opt/python/bin/python -m venv /usr/local")


def _conda(image, program):
    path = services.program(program)
    call("cp", "--archive", path.parent.parent, image.root / "opt/conda")
    for one in path.parent.glob(f"{program.partition('-')[0]}*"):
        (image.root / "usr/local/bin" / one.name).symlink_to(f"/opt/conda/bin/{one.name}")


def _copy(image, words):
    *sources, target = words.split()
    target = image.root / target.lstrip("/")
    for source in sources:
        assert f"!{source}" in (ROOT / ".dockerignore").read_text().split(), f"{source} is ignored"
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            target.mkdir(exist_ok=True)
            shutil.copy(ROOT / source, target)


def _run(image, script):
    root = image.root
    mounts = [["mount", "--bind", path, f"{root}{path}"] for path in _HOST_FILES]
    mounts += [["mount", "--rbind", path, f"{root}{path}"] for path in ("/dev", "/proc")]
    (root / "etc/hosts").touch()
    inherited = {key: value for key, value in os.environ.items() if _HOST_VARIABLES.fullmatch(key)}
    steps = "; ".join(map(shlex.join, [*mounts, ["chroot", str(root), "sh", "-c", script]]))
    call("unshare", "--mount", "sh", "-ec", steps, env={**inherited, **image.env})
