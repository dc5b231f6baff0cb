"""Declare a subcommand: its options, and the report that it returns."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

Option = Callable[[ArgumentParser], object]


class Report(NamedTuple):
    data: dict[str, Any]  # printed with --json
    text: str  # printed without it
    status: int = 0


class Command(NamedTuple):
    options: tuple[Option, ...]
    on_error: dict[str, Any]
    run: Callable[[Namespace], Report]


def command(*options: Option, on_error: dict[str, Any] | None = None) -> partial[Command]:
    """Turn a function into a subcommand, which `main.COMMANDS` must then list.

    The function's name and docstring become the subcommand's name and help. If it raises an
    `AotError`, --json prints the keys of `on_error` beside the message.
    """
    return partial(Command, options, on_error or {})


def option(*flags: str, **settings: Any) -> Option:
    """Declare an option, with the arguments of `ArgumentParser.add_argument`."""
    return lambda parser: parser.add_argument(*flags, **settings)


def flag(name: str, text: str) -> Option:
    return option(name, action="store_true", help=text)


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the named options that have a value, so that the callee's defaults fill the rest."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


REF = option("ref", nargs="?", default="latest", metavar="REF", help="a tag or a digest (latest)")
PATHS = option("paths", nargs="+", metavar="PATH", help="a manifest, or a folder of manifests")
JOBS = option("--jobs", "-j", type=int, metavar="N", help="parallel compiles (one per core)")
BROKER = option("--broker", metavar="URL", help="the fleet's Redis ($AOT_BROKER, if it is set)")
TOOLCHAIN = option(
    "--toolchain",
    action="append",
    metavar="NAME",
    help="a toolchain of the CuTe DSL, by its digest or a platform such as x86_64-cu12; "
    "a build on a fleet takes several",
)
