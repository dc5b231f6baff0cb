"""A compiler whose code is a number, so that tests of the cache itself need not import the DSL."""

import os
import sys

import aot.compilers

NAME, KEY_VERSION = "toy", 1
aot.compilers.COMPILERS[NAME] = (__name__, "/libtoy")
sys.modules["aot.compilers.toy"] = sys.modules[__name__]
os.environ["AOT_JIT_COMPILERS"] = NAME
_caches = []


def fingerprint(portable):
    return {"version": "1", "platform": "toy"}


def intercept(cache):
    _caches.append(cache)


class Pending:
    compiler, kernel, arch, kind = NAME, "lib.fill.Fill", "host", "compile"

    def __init__(self, value):
        self.value, self.fields = value, {"ir": f"#{value}"}

    def describe(self):
        return {"attribute value": str(self.value)}

    def unit(self):
        return {"ir": str(self.value).encode()}

    def compile(self):
        wrong = int(os.environ.get("TOY_ERROR", 0))
        self.load(files := {"code": str(self.value + wrong).encode(), "padding": bytes(20_000)})
        return files

    def load(self, files):
        self.result = float(files["code"])

    def contradicts(self, stored, fresh):
        return stored != fresh


def launch(kernel):
    pending = Pending(kernel.value)
    _caches[0].serve(pending) if _caches else pending.compile()
    return pending.result
