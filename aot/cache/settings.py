"""The cache's options, and the environment variables that carry them to other processes."""

import os
from dataclasses import dataclass
from typing import Any

from aot.base.codec import parse_switch
from aot.base.digests import is_digest
from aot.cache import PREPARED_VARIABLE, RUN_VARIABLE, WRAPPED_VARIABLE
from aot.compilers import COMPILERS
from aot.errors import UsageError
from aot.store import store_url, tags
from aot.store.fetch import release_store_url

ON_MISS = ("compile", "warn", "error")

_VARIABLES = {
    "store": "AOT_JIT_STORE",
    "cache_dir": "AOT_CACHE_DIR",
    "read_only": "AOT_JIT_READ_ONLY",
    "on_miss": "AOT_JIT_ON_MISS",
    "report": "AOT_JIT_REPORT",
    "record": "AOT_JIT_RECORD",
    "release": "AOT_JIT_RELEASE",
    "arch": "AOT_JIT_ARCH",
    "compilers": "AOT_JIT_COMPILERS",
    "verify": "AOT_JIT_VERIFY",
    "timeout": "AOT_JIT_TIMEOUT",
    "trusted_keys": "AOT_TRUSTED_KEYS",
    "pinned": "AOT_JIT_PINNED",
}


@dataclass(frozen=True)
class Settings:
    store: str | None = None
    cache_dir: str | None = None
    read_only: bool = False
    on_miss: str = "compile"
    report: str | None = None
    verify: float = 0.0  # the share of hits that are compiled anyway
    timeout: float = 5.0  # seconds that a compile waits for one answer of the store
    record: str | None = None  # the file that every compile is added to
    release: str | None = None  # the tag or digest whose recorded kernels are served
    arch: str | None = None  # the GPU to stand in for, so that nothing is launched
    compilers: tuple[str, ...] = tuple(COMPILERS)
    trusted_keys: str | None = None  # the file of keys. With it, nothing unsigned is loaded
    pinned: str | None = None  # TAG@DIGEST, if a launcher has put that digest in `release`

    @property
    def ref(self) -> str:
        """The release as the user named it."""
        tag, _, release = (self.pinned or "").rpartition("@")
        return tag if release == self.release else self.release or ""

    @classmethod
    def read(cls, **given: object) -> "Settings":
        """The options in `given`, and for those that are None or absent, their variables."""
        _check_variables()
        values = {}
        for name, variable in _VARIABLES.items():
            value, source = given.get(name), name
            if value == "":  # An unset variable in a script must not turn a gate off.
                raise UsageError(f"{name} is empty. Give it a value, or leave it out.")
            if value is None:
                value, source = os.environ.get(variable), variable
            if value is not None and value != "":
                values[name] = _parse(name, value, source)
        if "store" not in values and "release" in values:
            values["store"] = release_store_url(None, values["release"])
            if values["store"] != store_url(None):
                values["read_only"] = True  # pip owns a wheel's folder
        elif "store" not in values and os.environ.get("AOT_STORE"):
            values["store"] = store_url(None)
        if "arch" in values and "record" not in values and "release" not in values:
            raise UsageError("--arch launches nothing, so it needs --record FILE or --release REF.")
        return cls(**values)

    def variables(self) -> dict[str, str]:
        """The environment from which `read` gives these settings."""
        values = {variable: getattr(self, name) for name, variable in _VARIABLES.items()}
        values[_VARIABLES["compilers"]] = ",".join(self.compilers)
        return {variable: str(value) for variable, value in values.items() if value is not None}


def _check_variables() -> None:
    parse_switch(os.environ.get("AOT_JIT") or "0", "AOT_JIT")
    known = [
        *_VARIABLES.values(),
        RUN_VARIABLE,
        PREPARED_VARIABLE,
        WRAPPED_VARIABLE,
        "AOT_JIT_NVCC",
    ]
    for name in os.environ:
        if name.upper().startswith("AOT_JIT_") and name not in known:
            raise UsageError(f"{name} is not a setting. Choose from: {', '.join(known[:-5])}.")


def _parse(name: str, value: Any, source: str) -> Any:
    # Paths are made absolute, because a child process may run in another folder.
    if name == "store":
        scheme, found, _ = (url := store_url(value)).partition("://")
        if found and scheme not in ("s3", "http", "https"):
            raise UsageError(
                f"{scheme}:// is no kind of store. Give a folder, s3:// or http(s)://."
            )
        return url
    if name == "arch":
        from aot.compilers.standin import parse_gpu

        return parse_gpu(str(value), source).text
    if name == "release":
        return value if is_digest(value) else tags.check_tag(value)
    if name in ("cache_dir", "report", "record", "trusted_keys"):
        return os.path.abspath(os.path.expanduser(value))
    if name == "pinned":
        return value
    if name == "on_miss":
        if value not in ON_MISS:
            raise UsageError(f"{source} is {value!r}. Choose from: {', '.join(ON_MISS)}.")
        return value
    if name == "read_only":
        return parse_switch(value, source)
    if name == "compilers":
        names = {one.strip() for one in (value.split(",") if isinstance(value, str) else value)}
        if not names or not names <= COMPILERS.keys():
            raise UsageError(f"{source} is {value!r}. Choose from: {', '.join(COMPILERS)}.")
        return tuple(one for one in COMPILERS if one in names)
    least, most = (0, 1) if name == "verify" else (0.01, 3600)
    try:
        if least <= float(value) <= most:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{source} is {value!r}. Write a number from {least} to {most}.")
