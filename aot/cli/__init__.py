"""The `aot` command. Each subcommand parses, calls one function and prints."""

from aot.cli.main import main

__all__ = ["main"]
