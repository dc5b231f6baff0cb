"""Join a compile's own fields with its compiler's, into keys and into what explains a miss."""

from functools import partial
from typing import NamedTuple

from aot.base.background import Task
from aot.base.logs import tolerating
from aot.compilers.interface import Compiler, Fields, Pending
from aot.formats.keys import compile_key


class Miss(NamedTuple):
    reason: str = ""  # empty if the source has no better one than its earlier compiles give
    is_unanswered: bool = False  # The source could not be asked, so it may have the compile.


class Toolchains:
    def __init__(self) -> None:
        self._compilers: dict[str, Compiler] = {}
        self._fields: dict[tuple[str, bool], Task[Fields]] = {}

    def add(self, compiler: Compiler, portable: bool) -> None:
        """Begin to fingerprint it. That takes up to a second, while the program goes on."""
        self._compilers[compiler.NAME] = compiler
        if (compiler.NAME, portable) not in self._fields:
            self._fields[compiler.NAME, portable] = Task(partial(compiler.fingerprint, portable))

    def fields(self, name: str, *, portable: bool) -> Fields:
        self.add(self._compilers[name], portable)
        return self._fields[name, portable].result()

    def key(self, pending: Pending, *, portable: bool) -> str:
        fields = {**pending.fields, **self.fields(pending.compiler, portable=portable)}
        return compile_key(pending.compiler, self._compilers[pending.compiler].KEY_VERSION, fields)

    def inputs(self, pending: Pending, *, portable: bool) -> dict[str, str]:
        inputs = {**pending.fields, **self.fields(pending.compiler, portable=portable)}
        with tolerating("describe a compile"):
            inputs.update(pending.describe())
        return inputs
