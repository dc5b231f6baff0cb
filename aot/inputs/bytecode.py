"""Run every module outside the standard library from its source, which is what keys cover.

Nothing proves that a file in `__pycache__` came from the source beside it: Python compares only a
size and a time, or nothing. So bytecode is kept in a folder of our own, and checked by content.

A child process runs this file's text before it imports `aot`, so it imports none of that package.
"""

import hashlib
import marshal
import os
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType


def distrust_pycache(cache: str | None) -> None:
    """Keep bytecode in the folder `cache`, if any, except that of a job's temporary sources."""
    plain, stdlib = SourceFileLoader.get_code, os.path.dirname(os.__file__) + "/"
    scratch = os.getcwd() + "/"

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.fspath(self.get_filename(fullname))
        if path.startswith(stdlib) and "-packages/" not in path.removeprefix(stdlib):
            return plain(self, fullname)
        source = self.get_data(path)
        # A subclass may rewrite the code, by rules that no digest of the source covers.
        if not cache or path.startswith(scratch) or type(self) is not SourceFileLoader:
            return self.source_to_code(source, path)
        entry = f"{cache}/{hashlib.sha256(MAGIC_NUMBER + os.fsencode(path)).hexdigest()}"
        stamp, data = hashlib.sha256(source).digest(), b""
        with suppress(OSError), open(entry, "rb") as file:
            data = file.read()
        # The digest covers the bytecode too, so a write that was cut short or mixed is a miss.
        if data[:32] != hashlib.sha256(stamp + (code := data[32:])).digest():
            code = marshal.dumps(self.source_to_code(source, path))
            with suppress(OSError):
                os.makedirs(cache, 0o700, exist_ok=True)
                with open(entry, "wb") as out:
                    out.write(hashlib.sha256(stamp + code).digest() + code)
        loaded: CodeType = marshal.loads(code)
        return loaded

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
