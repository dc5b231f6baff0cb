"""Keep the fork servers that a build or a worker uses, and choose one for each compile."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from aot.compiler import packages
from aot.compiler.forkserver import ForkServer
from aot.compiler.idle_servers import idle_seconds
from aot.compiler.toolchain import Installation, find_installation
from aot.errors import BuildError
from aot.model.arch import HOST
from aot.model.digests import canonical
from aot.model.recipe import Recipe

_log = logging.getLogger(__name__)


def server_key(recipe: Recipe) -> bytes:
    """Recipes with equal keys can be forked from one server."""
    variant, context = recipe.variant, recipe.context
    installed = context.toolchain, context.packages, context.sources.preload, context.outside
    return canonical([variant.arch, variant.env, variant.kind == "capture", *installed])


class ServerPool:
    """Keeps the idle servers of up to `warm` keys.

    With `one_build`, it takes over the servers of an earlier build, and leaves its own to the next.
    """

    def __init__(self, installation: Installation, warm: int, one_build: bool) -> None:
        self._installation, self._warm, self._one_build = installation, warm, one_build
        self._idle_seconds = idle_seconds() if one_build else 0
        self._lock = threading.Lock()
        self._servers: dict[bytes, list[ForkServer]] = {}  # the least recently used first
        self._busy: Counter[ForkServer] = Counter()
        self._closed = False

    @contextmanager
    def use(self, recipe: Recipe | None, copies: int = 1) -> Iterator[ForkServer]:
        """Yield the least busy of the recipe's servers, of which there will be at least `copies`.

        Recorded modules have no recipe. One server does for all, as each names its chip.
        """
        key = server_key(recipe) if recipe else b""
        with self._lock:
            if self._closed:
                raise BuildError("the build was stopped.")
            servers = self._servers[key] = self._servers.pop(key, [])
            for ended in [one for one in servers if not one.alive]:
                servers.remove(ended)
                ended.close()
            if len(servers) < copies:
                start = self._starter(recipe)
                while len(servers) < copies:
                    servers.append(start())
            server = min(servers, key=self._busy.__getitem__)
            self._busy[server] += 1
            idle = [name for name, held in self._servers.items() if not self._busy.keys() & held]
            for other in idle[: max(0, len(self._servers) - self._warm)]:
                for unused in self._servers.pop(other):
                    unused.close()
        try:
            yield server
        finally:
            with self._lock:
                self._busy -= Counter([server])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            busy = set(self._busy)
            servers = busy.union(*self._servers.values())
            self._servers.clear()
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda one: one.close(keep=one not in busy), servers))

    def _starter(self, recipe: Recipe | None) -> Callable[[], ForkServer]:
        # Look again, because the DSL may have been upgraded under a long-running worker.
        installation = self._installation if self._one_build else find_installation()
        planned = recipe.context.toolchain if recipe else self._installation.toolchain.parts
        if installation.toolchain.parts != planned:
            raise BuildError("the toolchain changed after the build was planned. Build again.")
        start = partial(ForkServer, installation, idle_seconds=self._idle_seconds)
        if not recipe:
            return partial(start, HOST, {}, [], [])
        variant, context = recipe.variant, recipe.context
        found = packages.resolve(context.sources.imports)
        for name in sorted({*found, *context.packages}):
            if name not in found or found[name].digest != context.packages.get(name):
                state = "differs from the build's" if name in found else "is not installed"
                raise BuildError(
                    f"the kernel imports the package {name!r}, which {state} where it compiles. "
                    "Install the same packages there, and build again."
                )
        keyed = list(found.values())
        preload, is_capture = context.sources.preload, variant.kind == "capture"
        return partial(start, variant.arch, variant.env, keyed, preload, is_capture)
