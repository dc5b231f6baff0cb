"""Parse the command line, and turn errors into messages and exit statuses."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from aot import __version__
from aot.base import logs
from aot.cli import build, manifests, measure, misses, operations, releases, run
from aot.cli.command import Command, Report
from aot.errors import AotError, ManifestError, UsageError

# In the order of `aot --help`.
COMMANDS = (
    *(run.run, manifests.init, manifests.check, build.build, measure.verify, measure.tune),
    *(releases.show, releases.diff, operations.tag, operations.rollback, operations.sign),
    *(releases.fetch, releases.export, misses.misses, misses.cover, operations.dashboard),
    *(releases.audit, operations.gc, operations.doctor, manifests.schema, manifests.dump),
)
# The extra that installs each optional module.
_EXTRAS = {
    **dict.fromkeys(("yaml", "tqdm", "packaging"), "build"),
    **dict.fromkeys(("numpy", "ml_dtypes", "cuda", "cuda.bindings"), "measure"),
    **dict.fromkeys(("flask", "waitress", "prometheus_client", "msgspec"), "dashboard"),
    "redis": "metrics",
    "cryptography": "signing",
}


class _Terminated(KeyboardInterrupt):
    pass


def _parser(first_word: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aot",
        description="Cache the compiles of the CuTe DSL, Triton and nvcc, build kernels ahead of "
        "time, and manage their releases.",
    )
    parser.add_argument("--version", action="version", version=f"cute-aot {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = [parser]
    # Making every command's parser would be a tenth of what `aot run` adds to a start.
    for command in [one for one in COMMANDS if one.run.__name__ == first_word] or COMMANDS:
        name, summary = command.run.__name__, command.run.__doc__
        parsers.append(commands.add_parser(name, help=summary, description=summary))
        parsers[-1].set_defaults(subcommand=command)
        for add_option in command.options:
            add_option(parsers[-1])
    for one in parsers:
        # Suppressed, so that a subcommand's default does not undo `aot --json show`.
        default: dict[str, Any] = {} if one is parser else {"default": argparse.SUPPRESS}
        one.add_argument("--store", help="a folder or URL ($AOT_STORE, or .aot/store)", **default)
        one.add_argument("--json", action="store_true", help="print one JSON object", **default)
        one.add_argument("-v", "--verbose", action="count", help="log; -vv logs more", **default)
    return parser


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    args = _parser(words[0] if words else "").parse_args(words)
    if args.verbose:
        logs.enable("info" if args.verbose == 1 else "debug")
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        report = _run(args)
        if args.json:
            print(json.dumps(report.data, indent=2, default=vars))
        elif report.text:
            encoding = sys.stdout.encoding or "utf-8"
            print(report.text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        print("interrupted. What was finished stays cached.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    except OSError as error:
        # Python would try the rest of the output again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        print(
            f"error: the command ran, and its output was lost: {error.strerror}.", file=sys.stderr
        )
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return report.status


def _run(args: argparse.Namespace) -> Report:
    command: Command = args.subcommand
    try:
        try:
            return command.run(args)
        except ModuleNotFoundError as missing:
            if missing.name not in _EXTRAS:
                raise
            extra = _EXTRAS[missing.name]
            raise AotError(
                f"`aot {args.command}` needs {missing.name}. "
                f"Install cute-aot with its `{extra}` extra: pip install '.[{extra}]'."
            ) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise AotError(
                f"cannot use {error.filename or 'a file'}: {error.strerror or error}. "
                "Check that its folder exists, is writable and has space."
            ) from None
    except AotError as error:
        print(error if isinstance(error, ManifestError) else f"error: {error}", file=sys.stderr)
        data = {**command.on_error, "error": str(error)}
        if isinstance(error, ManifestError):
            data["problems"] = [problem._asdict() for problem in error.problems]
        return Report(data, "", 2 if isinstance(error, ManifestError | UsageError) else 1)
