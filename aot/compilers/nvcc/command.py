"""Read an nvcc command. Only options that are known to name no hidden input are understood."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


def _options(text: str) -> dict[str, str]:
    """Map each spelling to the long one. A word is `long` or `long,short`."""
    pairs = ((word.partition(",")[0], word.rpartition(",")[2]) for word in text.split())
    return {one: f"--{long}" for long, short in pairs for one in (f"--{long}", f"-{short}")}


_MODES = _options("compile,c cubin ptx fatbin")
_SWITCHES = _options("""
    use_fast_math expt-relaxed-constexpr expt-extended-lambda extended-lambda disable-warnings,w
    generate-line-info,lineinfo debug,g device-debug,G restrict extra-device-vectorization m64
    forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts
    Wno-deprecated-gpu-targets Wno-deprecated-declarations Wreorder Wdefault-stream-launch
    Wext-lambda-captures-this Wmissing-launch-bounds allow-unsupported-compiler no-compress
    display-error-number,err-no no-exceptions,noeh resource-usage,res-usage source-in-ptx,src-in-ptx
    generate-dependencies-with-compile,MD generate-dependency-targets,MP shared
""")
_VALUES = _options("""
    define-macro,D undefine-macro,U optimize,O std machine,m x generate-code,gencode
    gpu-architecture,arch gpu-code,code maxrregcount ftz prec-div prec-sqrt fmad threads,t
    split-compile default-stream diag-suppress diag-warn diag-error Werror compress-mode dopt
    static-global-template-stub device-entity-has-hidden-visibility frandom-seed cudart
    ftemplate-depth ftemplate-backtrace-limit Ofast-compile,Ofc library,l library-path,L
    linker-options,Xlinker compiler-options,Xcompiler ptxas-options,Xptxas Xcudafe Xfatbin
    include-path,I system-include,isystem pre-include,include compiler-bindir,ccbin
    output-file,o dependency-output,MF dependency-target-name,MT options-file,optf
""")
_JOINED = re.compile(r"-([DUIL].+|[Omt]\d+|l(?!ib$|ink$|to|dir).+)")
_HOST_OPTION = re.compile(
    r"-(f(?!plugin|profile|auto-profile|dump|stack-usage|test-cov|opt-info|callgraph|deps|module)"
    r"[\w+-]+(=[\w+,-]+)?|W(?![alp]\b)[\w+=-]+|[DU].+|O\w*|g\d?|w|pthread|pedantic|std=[\w+]+"
    r"|m(?!.*native)[\w.=+-]+)"
)
_TOOL_OPTION = re.compile(r"(?!-*(o|optf|options-file|output-file|create|image\d?)(=|$))[\w=.+-]+")
_TOOL_OPTIONS = "--ptxas-options", "--Xcudafe", "--Xfatbin"
# What matters only to a link, or only to how fast a compile is.
_IDLE = "--library", "--library-path", "--linker-options", "--threads"
# Each of these is followed by folders that the host compiler searches.
SEARCH_VARIABLES = "CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"
_FOLDERS = "--include-path", "--system-include", *SEARCH_VARIABLES
_OVERRIDES = """
    GCC_EXEC_PREFIX COMPILER_PATH INCLUDES SYSTEM_INCLUDES CUDAFE_FLAGS PTXAS_FLAGS OPENCC_FLAGS
    DEPENDENCIES_OUTPUT SUNPRO_DEPENDENCIES
"""
_SOURCES = r"\.(cu|c|cc|cpp|cxx|ptx)$|^-optf|^--options-file"
# These only preprocess, or only say something.
_NO_COMPILE = _options("""
    preprocess,E generate-dependencies,M generate-nonsystem-dependencies,MM dryrun version,V help,h
""")

Option = tuple[str, str]


class NotUnderstood(ValueError):
    """The command compiles, in a way that the cache cannot answer for."""


@dataclass
class Command:
    source: str = ""
    mode: str = ""
    options: list[Option] = field(default_factory=list)  # those that decide the output
    host_compiler: str = ""
    output: str = ""
    dependency_file: str = ""
    dependency_target: str = ""
    has_phony_targets: bool = False

    @property
    def folders(self) -> list[str]:
        """The folders that it names, with the source's first."""
        named = (os.path.dirname(v) if k == "--pre-include" else v for k, v in self._paths())
        return list(dict.fromkeys([os.path.dirname(self.source), *named]))

    def _paths(self) -> Iterator[Option]:
        return (one for one in self.options if is_path(one[0]))

    def arguments(self) -> list[str]:
        """Return the options and the source, with no mode and no output."""
        own = [one for one in self.options if one[0] not in SEARCH_VARIABLES]
        # The options that begin with X have no long form.
        words = [one for name, value in own for one in (name.replace("--X", "-X"), value) if one]
        return [*words, "--compiler-bindir", self.host_compiler, self.source]

    def environment(self) -> dict[str, str]:
        """Return the environment in which `arguments` says all that the command did."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith("NVCC_")}
        for variable in SEARCH_VARIABLES:
            kept.pop(variable, None)
            if folders := [value for name, value in self.options if name == variable]:
                kept[variable] = os.pathsep.join(folders)
        return kept


def is_path(option: str) -> bool:
    return option in _FOLDERS or option == "--pre-include"


def compiles(words: Sequence[str]) -> bool:
    """Return whether a command may compile something, and so is not a link or a question."""
    has_source = any(re.search(_SOURCES, word) for word in words)
    return has_source and not any(word in _NO_COMPILE for word in words)


def parse(words: Sequence[str], env: Mapping[str, str]) -> Command:
    """Raises `NotUnderstood`. Its message names an option, and never a value."""
    for name in _OVERRIDES.split():
        if env.get(name):
            raise NotUnderstood(f"the variable {name} changes what nvcc runs")
    before, after = (env.get(f"NVCC_{end}_FLAGS", "").split() for end in ("PREPEND", "APPEND"))
    command, wants_dependencies = Command(host_compiler=env.get("NVCC_CCBIN") or "g++"), False
    for name, value in _read([*before, *words, *after], 0):
        if not name and not command.source and value.endswith(".cu"):
            command.source = value
        elif not name or (name in _MODES and command.mode):
            raise NotUnderstood("it does not compile exactly one .cu file")
        elif name in _MODES:
            command.mode = name
        elif name == "--generate-dependencies-with-compile":
            wants_dependencies = True
        elif name == "--generate-dependency-targets":
            command.has_phony_targets = True
        elif attribute := _ATTRIBUTES.get(name):
            setattr(command, attribute, value)
        elif name in _FOLDERS:
            command.options += [(name, _folder(one)) for one in value.split(",")]
        elif name not in _IDLE:
            _check(name, value)
            command.options.append((name, value))
    if not (command.source and command.mode):
        raise NotUnderstood("it links as well as compiles")
    for variable in SEARCH_VARIABLES:
        folders = env[variable].split(os.pathsep) if env.get(variable) else []
        command.options += [(variable, _folder(one or ".")) for one in folders]
    suffix = ".o" if command.mode == "--compile" else command.mode.replace("--", ".")
    command.output = command.output or Path(command.source).stem + suffix
    if command.output.startswith(("-", "/dev/", "/proc/")):
        raise NotUnderstood("its output is not a file")
    named = command.dependency_file or os.path.splitext(command.output)[0] + ".d"
    command.dependency_file = named if wants_dependencies else ""
    return command


_ATTRIBUTES = {
    "--output-file": "output",
    "--compiler-bindir": "host_compiler",
    "--dependency-output": "dependency_file",
    "--dependency-target-name": "dependency_target",
}


def _folder(path: str) -> str:
    if not path or re.search(r"""["'\\$`\n]""", path):
        raise NotUnderstood("the name of an include folder has quotes or escapes in it")
    return path.rstrip("/") or "/"


def _read(words: Sequence[str], depth: int) -> Iterator[Option]:
    """Yield each option by its long name, and each input file with no name."""
    rest, forwards = iter(words), any("forward-unknown-to-host-comp" in word for word in words)
    for word in rest:
        name, has_value, value = word.partition("=")
        if not word.startswith("-"):
            yield "", word
        elif word in _MODES or word in _SWITCHES:
            yield _MODES.get(word) or _SWITCHES[word], ""
        elif name in _VALUES:
            value = value if has_value else next(rest, "")
            if _VALUES[name] != "--options-file":
                yield _VALUES[name], value
            elif depth < 8 and os.path.isfile(value):
                yield from _read(shlex.split(Path(value).read_text()), depth + 1)
            else:
                raise NotUnderstood("an options file cannot be read")
        elif word.startswith("-isystem"):
            yield "--system-include", word.removeprefix("-isystem")
        elif _JOINED.fullmatch(word):
            yield _VALUES[word[:2]], word[2:]
        elif forwards and _HOST_OPTION.fullmatch(word):
            yield "--compiler-options", word
        else:
            raise NotUnderstood(f"the option {name[:40]} is not understood")


def _check(name: str, value: str) -> None:
    parts = re.split(r"[,\s]+", re.sub("[\"']", "", value).strip())
    rule = _HOST_OPTION if name == "--compiler-options" else None
    rule = _TOOL_OPTION if name in _TOOL_OPTIONS else rule
    is_known = not rule or all(map(rule.fullmatch, parts))
    # The GPU of this machine decides what `native` means.
    if not is_known or ("native" in value and name.startswith(("--gpu", "--generate-code"))):
        raise NotUnderstood(f"a value of {name} is not understood")
    if re.search(r"[`$]|__(DATE|TIME|TIMESTAMP)__", value):
        raise NotUnderstood(f"a value of {name} depends on the shell or on the time")
