"""Keep the fork servers that a build or a worker uses, and choose one for each compile."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from aot.base.digests import canonical
from aot.compilers.toolchain import Installation, find_installation
from aot.errors import BuildError
from aot.formats.recipe import Recipe
from aot.inputs import packages
from aot.jobs.forkserver import ForkServer
from aot.jobs.idle_servers import idle_seconds
from aot.model.arch import HOST

# The DSL's variables that only leave files behind, in places which other compiles would share.
KEEPS_FILES = re.compile(r"CUTE_DSL_(KEEP(_\w+)?|DUMP_DIR|CACHE_DIR|LOG_TO_FILE|DRYRUN)")


def server_key(recipe: Recipe) -> bytes:
    """Recipes with equal keys can be forked from one server."""
    variant, context = recipe.variant, recipe.context
    installed = context.toolchain, context.packages, context.sources.preload, context.outside
    return canonical([variant.arch, variant.env, variant.kind == "capture", *installed])


class ServerPool:
    """Keeps the idle servers of up to `warm` keys.

    With `one_build`, it takes over the servers of an earlier build, and leaves its own to the next.
    """

    def __init__(
        self, installations: Mapping[str, Installation], warm: int, one_build: bool
    ) -> None:
        self._installations, self._warm, self._one_build = installations, warm, one_build
        self._idle_seconds = idle_seconds() if one_build else 0
        self._lock = threading.Lock()
        self._servers: dict[bytes, list[ForkServer]] = {}  # the least recently used first
        self._busy: Counter[ForkServer] = Counter()
        self._closed = False

    @contextmanager
    def use(self, recipe: Recipe | str, copies: int = 1) -> Iterator[ForkServer]:
        """Yield the least busy of the recipe's servers, of which there will be at least `copies`.

        A compiler's name stands for its recorded units, which all share one server.
        """
        key = recipe.encode() if isinstance(recipe, str) else server_key(recipe)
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

    def _starter(self, recipe: Recipe | str) -> Callable[[], ForkServer]:
        name = recipe if isinstance(recipe, str) else "cute"
        # Look again, because the compiler may have been upgraded under a long-running worker.
        known = self._installations[name]
        installation = known if self._one_build else find_installation(name)
        planned = known.toolchain.parts if isinstance(recipe, str) else recipe.context.toolchain
        if installation.toolchain.parts != planned:
            raise BuildError("the toolchain changed after the build was planned. Build again.")
        start = partial(
            ForkServer, checked_at=installation.checked_at, idle_seconds=self._idle_seconds
        )
        if isinstance(recipe, str):
            settings = {"session": "aot.compilers.units", "compiler": name, "arch": f"{name} units"}
            return partial(start, settings, installation.env, planned)
        context = recipe.context
        found = packages.resolve(context.sources.imports)
        for name in sorted({*found, *context.packages}):
            if name not in found or found[name].digest != context.packages.get(name):
                state = "differs from the build's" if name in found else "is not installed"
                raise BuildError(
                    f"the kernel imports the package {name!r}, which {state} where it compiles. "
                    "Install the same packages there, and build again."
                )
        contents = planned, [package.digest for package in found.values()]
        return partial(
            start, _settings(recipe, installation, found), _environment(recipe), contents
        )


def _settings(
    recipe: Recipe, installation: Installation, found: Mapping[str, packages.Package]
) -> dict[str, object]:
    always = {name: packages.locate(name) for name in packages.toolchain_packages()}
    return {
        "session": "aot.compilers.cute.variants.session",
        "arch": recipe.variant.arch,
        "toolchain": [*packages.own_code(), *(path for paths in always.values() for path in paths)],
        "packages": always | {name: package.paths for name, package in found.items()},
        "preload": recipe.context.sources.preload,
        "stand_in": recipe.variant.kind == "capture" and recipe.variant.arch != HOST,
        "dsl_library": str(installation.dsl_library),
    }


def _environment(recipe: Recipe) -> dict[str, str]:
    arch, declared = recipe.variant.arch, recipe.variant.env
    # With no stand-in, QuACK would assume another GPU.
    env = {"QUACK_ARCH": arch} if arch != HOST and recipe.variant.kind != "capture" else {}
    env |= {name: text for name, text in declared.items() if not KEEPS_FILES.fullmatch(name)}
    # The DSL reads this once, at import, and would otherwise ask the GPU.
    return env | {"CUTE_DSL_ARCH": "sm_80" if arch == HOST else arch, "AOT_ARCH": arch}
