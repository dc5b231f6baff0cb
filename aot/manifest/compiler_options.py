"""Read `compiler_options`, which are written as for `cute.compile(..., options=...)`."""

import re
import shlex
from collections.abc import Iterator

from aot.errors import suggest
from aot.manifest.nodes import Invalid, Node

KEY = "compiler_options"

# Options are allowed by name, because the DSL also takes abbreviations and raw pass options.
_SWITCHES = (
    *("--enable-assertions", "--generate-line-info", "--enable-pyir"),
    *("--fast-divmod", "--grid-invariant-code-motion"),
)
_VALUES = {
    "--opt-level": ("[0-3]", "0, 1, 2 or 3"),
    "--divmod-semantics": ("python|legacy", "python or legacy"),
    # The DSL pastes this between quotes in its pipeline.
    "--ptxas-options": (r"-[\w\s=,.+-]+", "options of ptxas, such as '--maxrregcount=128'"),
}

_TARGET = "would change the target, which `arch` sets. Remove it."
_ABI = "would change how the kernel is linked or called, which the build decides. Remove it."
_WRITES = "writes files, and a build keeps none. Remove it, and run `aot dump`."
_READS = "reads a file that the cache key would not cover. Remove it."
_REFUSED = {
    "gpu-arch|cubin-chip|host-target": _TARGET,
    "enable-tvm-ffi|rdc": _ABI,
    "keep-.*|dump-.*|remark-output|nvdisasm-options|flatten-locs-output-json-path": _WRITES,
    "link-libraries": _READS,
}
_REFUSED_BY_PTXAS = {
    "arch|gpu-name|m|m32|m64|machine": _TARGET,
    "c|compile-only|e|entry|ewp|extensible-whole-program|astoolspatch|compile-as-tools-patch": _ABI,
    "o|output-file|timetrace|fdevice-time-trace": _WRITES,
    "optf|options-file|apply-controls": _READS,
}


def read_options(node: Node) -> dict[str, str]:
    """Return each option's value, which is empty for a switch. A later one replaces an earlier."""
    options: dict[str, str] = {}
    for item in node.items():
        if not item.is_scalar:
            raise item.wrong(KEY, "text such as --opt-level 2")
        try:
            options.update(_parse(iter(shlex.split("" if item.value is None else item.text))))
        except ValueError as error:
            raise Invalid(item.line, KEY, str(error).rstrip(".") + ".") from None
    return dict(sorted(options.items()))


def _parse(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        typed, equals, value = word.partition("=")
        name = "--" + typed.lstrip("-")
        _check(typed, _REFUSED)
        if name in _VALUES:
            pattern, expected = _VALUES[name]
            value = (value if equals else next(words, "")).strip()
            for option in re.findall(r"(?<!\S)-[\w-]+", value):
                _check(option, _REFUSED_BY_PTXAS)
            if not re.fullmatch(pattern, value, re.ASCII):
                raise ValueError(f"{name} takes {expected}, and got {value[:60]!r}")
        elif name not in _SWITCHES:
            hint = suggest(name, [*_VALUES, *_SWITCHES])
            raise ValueError(f"{typed[:60]!r} is no option that a build takes. {hint}")
        elif equals:
            raise ValueError(f"{name} takes no value")
        yield name, " ".join(value.split())


def _check(option: str, refused: dict[str, str]) -> None:
    for names, reason in refused.items():
        if re.fullmatch(names, option.lstrip("-")):
            raise ValueError(f"{option} {reason}")
