"""Route a kernel's calls through a chain of dispatchers that ends in a Python handler.

A call runs down the chain in C until a library accepts it. The handler at the end sees only
the first call for a device or architecture, and then lengthens the chain, or a miss.

There are two ways into the same links. The library's bridge takes the usual tensors and numbers.
tvm-ffi takes the rest, every miss, and all calls of a library that has no bridge.
"""

import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aot.base.locks import lock
from aot.errors import AotError, NoVariantError
from aot.loader import bridge, cuda, frameworks
from aot.loader.ffi import carry, tvm_ffi
from aot.loader.native import Native
from aot.model.arch import HOST, chip_name, runnable
from aot.model.kernel import Kernel, group_of
from aot.model.labels import Label, has_labels, spell_point

if TYPE_CHECKING:
    from aot.loader.arguments import Parameters
    from aot.metrics.observer import ReleaseObserver
    from aot.model.description import LibraryVariant

# DLPack's device types, with pinned and managed memory.
_HOST_TYPES, _CUDA_TYPES = (1, 3), (2, 13)

Device = int | None  # a GPU's ordinal; None is the host


class Launcher(functools.partial[None]):
    """Call it with the manifest's `args`, by position or by name.

    A `partial`, because that is the one callable whose target can be replaced and whose call
    runs no Python code.
    """

    route: "Route"
    # What pickle calls to get it again, and with which arguments.
    origin: tuple[Callable[..., Any], tuple[Any, ...]]

    def _point_at(self, target: Callable[..., Any]) -> None:
        self.__setstate__((target, (), {}, vars(self)))  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.origin

    def __copy__(self) -> "Launcher":
        return self

    def __deepcopy__(self, memo: object) -> "Launcher":
        return self

    def __repr__(self) -> str:
        return f"<aot kernel {self.route.kernel.name}>"


class _Link(NamedTuple):
    device: Device
    arch: str
    native: Native
    launches: ctypes.Array[ctypes.c_uint64]
    allowed: ctypes.Array[ctypes.c_uint8] | None
    recorder: tuple[int, ...]  # more arguments for `bind`


class Route:
    """The dispatch chain of one kernel with one choice of labels, and its counters."""

    def __init__(
        self,
        kernel: Kernel,
        release: str,
        chosen: dict[str, Label],
        load: Callable[[Kernel, str], Native],
        signatures: Callable[[], bytes],
        observer: "ReleaseObserver | None" = None,
    ) -> None:
        self.signatures, self._observer = signatures, observer
        self.kernel, self.release, self.chosen, self._load = kernel, release, chosen, load
        self._name = release, kernel.name  # of its lock, because a name is never forgotten
        self.misses = 0
        self._links: list[_Link] = []
        self._outputs = {kernel.args.index(name): name for name in kernel.outputs}
        self._bridged: bool | None = None  # None until the first call shows its arguments
        self._chain: Any = None  # for tvm-ffi, made when it is first needed
        # Another thread may still be inside a chain that has been replaced.
        self._retired: list[Any] = []
        # Whether every library in the chain has been checked, or built, to allow keywords.
        self._by_name = bool(kernel.optional)
        self.flat = self.launcher = Launcher(self._first_call)  # `flat` takes no groups
        if not all(map(str.isidentifier, kernel.args)):
            self.launcher, self._by_name = Launcher(self._call_by_name), True
        self.launcher.route = self

    def launches(self) -> Iterator[tuple[str, Native, Sequence[int]]]:
        return ((link.arch, link.native, link.launches[:]) for link in list(self._links))

    def count_miss(
        self, chip: int | None, args: Sequence[Any] | None, nearest: "LibraryVariant | None" = None
    ) -> None:
        """`args` has its tensors as `TensorInfo`, and is None if they have no one device."""
        with lock(self._name):
            self.misses += 1
        if self._observer:
            self._observer.missed(self.kernel, self.chosen, chip, args, nearest)

    def native_function(self, devices: Iterable[Device]) -> Any:
        """A tvm-ffi function that serves `devices` in C, for a caller that sets the stream.

        The caller must keep this route for as long as it keeps the function.
        """
        with lock(self._name):
            for device in devices:
                archs = runnable(_chip_of(device), self.kernel.libraries)
                while self._extend(device, archs):
                    pass
            chain = self._make_chain()
        return tvm_ffi().convert(chain)

    def _first_call(self, /, *args: Any, **keywords: Any) -> None:
        with lock(self._name):
            if self._bridged is None:
                self._bridged = bridge.takes([*args, *keywords.values()])
        self._declined(0, *args, **keywords)

    @functools.cached_property
    def _parameters(self) -> "Parameters":
        from aot.loader.arguments import Parameters

        return Parameters(self.kernel, self._wrong_call)

    @frameworks.untraced
    def _call_by_name(self, /, *args: Any, **keywords: Any) -> None:
        flat = self._parameters.flatten(args, keywords)
        if not self._by_name:
            with lock(self._name):
                for link in self._links:
                    self._parameters.check_keywords(link.native, self.chosen)
                self._by_name = True
                if self._links:
                    self._rebind()
        self.flat(*flat)

    def _wrong_call(self, problem: str) -> NoVariantError:
        self.count_miss(None, ())
        return NoVariantError(f"{self.headline()}\n  {problem}")

    @frameworks.untraced
    def _declined(self, length: int, /, *args: Any, **keywords: Any) -> None:
        """Serve a call that the bridge, with a chain of `length` links, did not."""
        if keywords or (self.kernel.optional and len(args) < len(self.kernel.args)):
            self._call_by_name(*args, **keywords)
        elif self._bridged and (bridge.learn(args) or self._lengthen(length, args)):
            self.flat(*args)
        else:
            self._adapted_call(*args)

    def _lengthen(self, length: int, args: Sequence[Any]) -> bool:
        """Add a library for the arguments' device, and return whether the chain grew."""
        try:
            places = {arg.__dlpack_device__() for arg in args if hasattr(arg, "__dlpack__")}
            ((kind, ordinal),) = places
        except Exception:
            return False
        if kind not in _HOST_TYPES + _CUDA_TYPES:
            return False
        return self._advance(length, int(ordinal) if kind in _CUDA_TYPES else None)

    def _advance(self, length: int, device: Device) -> bool:
        archs = runnable(_chip_of(device), self.kernel.libraries)
        with lock(self._name):
            if len(self._links) == length and not self._extend(device, archs):
                return False
            self._rebind()
        return True

    @frameworks.untraced
    def _adapted_call(self, /, *args: Any, **keywords: Any) -> None:
        if keywords or (self.kernel.optional and len(args) < len(self.kernel.args)):
            self._call_by_name(*args, **keywords)
        else:
            frameworks.call(self._ffi_chain(), args, self._outputs, self._refusal)

    def _refusal(self, position: int, problem: str) -> NoVariantError:
        return self._misplaced(f"{self._name_of(position)} {problem}")

    def _name_of(self, position: int) -> str:
        names = self.kernel.args
        return names[position] if position < len(names) else f"argument {position + 1}"

    def _ffi_chain(self) -> Any:
        if (chain := self._chain) is not None:
            return chain
        with lock(self._name):
            if self._chain is None:
                self._chain = self._make_chain()
            return self._chain

    def _bridge(self) -> bridge.Bridge | None:
        return self._links[0].native.bridge if self._bridged and self._links else None

    def _make_chain(self) -> Any:
        import weakref

        # The garbage collector cannot see a cycle that passes through tvm-ffi.
        route, length = weakref.proxy(self), len(self._links)
        chain = tvm_ffi().convert(lambda *args: route._handle(length, *args))
        for link in reversed(self._links):
            chain = link.native.bind(*self._binding(link, chain))
        # With no library yet, no dispatcher is there to raise the error that the handler returns.
        return chain if self._links else functools.partial(_raising, chain)

    def _binding(self, link: _Link, rest: Any) -> tuple[Any, ...]:
        """The arguments of `bind`."""
        group = group_of(self.kernel.selectors, self.chosen)
        allowed = 0 if link.allowed is None else ctypes.addressof(link.allowed)
        launches = ctypes.addressof(link.launches)
        return group, link.device or 0, launches, allowed, rest, None, *link.recorder

    def _rebind(self) -> None:
        """Point the launcher at the current chain: through the bridge if possible."""
        self._retired += self._chain, self.flat.func
        self._chain = None
        if way := self._bridge():
            chain = way.end
            for link in reversed(self._links):
                chain = link.native.bind_bare(*self._binding(link, chain))
                self._retired.append(chain)
            declined = functools.partial(self._declined, len(self._links))
            names = self.kernel.args if self._by_name else ()
            target = way.wrap(chain, declined, names, bool(self.kernel.optional))
            if self.launcher is not self.flat:
                names, forms = self._parameters.names, self._parameters.forms
                self._retired.append(self.launcher.func)
                self.launcher._point_at(way.wrap(chain, self._call_by_name, names, False, forms))
        else:
            target = self._adapted_call
        self.flat._point_at(target)

    def _handle(self, length: int, *args: Any) -> Any:
        """Serve a call that a chain of `length` links did not."""
        try:
            device = self._device_of(args)
            if not self._advance(length, device):
                raise self._miss(_chip_of(device), device, args)
        except AotError as error:
            return carry(error)
        try:
            # The stream that the first attempt set is still in force.
            return self._ffi_chain()(*args)
        except AotError as error:
            return carry(error)

    def _extend(self, device: Device, archs: list[str]) -> bool:
        """Add the best library for `device` that the chain lacks."""
        present = {link.arch for link in self._links if link.device == device}
        arch = next((arch for arch in archs if arch not in present), None)
        if arch is None:
            return False
        native = self._load(self.kernel, arch)
        if self._by_name and not self.kernel.optional and self.flat is self.launcher:
            # If this raises, later calls by position still work.
            self._by_name = False
            self._parameters.check_keywords(native, self.chosen)
            self._by_name = True
        count = self.kernel.libraries[arch].variants
        allowed = None
        if self.chosen.keys() - set(self.kernel.selectors):
            flags = (
                has_labels(member.labels, self.chosen) for member in native.description.members
            )
            allowed = (ctypes.c_uint8 * count)(*flags)
        launches = (ctypes.c_uint64 * count)()
        recorder: tuple[int, ...] = ()
        if self._observer:
            chip = _chip_of(device)
            recorder = self._observer.linked(self.kernel, self.chosen, chip, arch, native, launches)
        self._links.append(_Link(device, arch, native, launches, allowed, recorder))
        return True

    def headline(self, place: str = "") -> str:
        chosen = f" with {spell_point(self.chosen)}" if self.chosen else ""
        return (
            f"no variant of {self.kernel.name!r}{chosen} in release {self.release[:8]} "
            f"accepts this call{place}"
        )

    def _device_of(self, args: Sequence[Any]) -> Device:
        devices: dict[str, Device] = {}
        for position, arg in enumerate(args):
            if isinstance(arg, tvm_ffi().Tensor):
                name = self._name_of(position)
                kind, ordinal = arg.__dlpack_device__()
                if kind not in _HOST_TYPES + _CUDA_TYPES:
                    problem = f"{name} is on the device {arg.device}, and not on a CPU or CUDA one"
                    raise self._misplaced(problem)
                if not frameworks.describe(arg)[-1] and 0 not in arg.shape:
                    raise self._misplaced(f"{name} has no memory")
                devices[name] = ordinal if kind in _CUDA_TYPES else None
        if not devices:
            problem = f"no argument is a DLPack tensor. It takes: {', '.join(self.kernel.args)}"
            raise self._misplaced(problem)
        if len(set(devices.values())) > 1:
            places = (
                f"{n} is on {'cpu' if d is None else f'cuda:{d}'}" for n, d in devices.items()
            )
            problem = f"{', '.join(places)}. Move them to one device"
            raise self._misplaced(problem)
        return next(iter(devices.values()))

    def _misplaced(self, problem: str) -> NoVariantError:
        self.count_miss(None, None)
        return NoVariantError(f"{self.headline()}\n  {problem}")

    def _miss(self, chip: int, device: Device, args: Sequence[Any]) -> NoVariantError:
        from aot.model.matching import TensorInfo, describe_miss, find_nearest

        kernel = self.kernel
        lines = [self.headline(f" on {chip_name(chip)}")]
        links = [link for link in self._links if link.device == device]
        members = [
            member
            for link in links
            for member in link.native.description.members
            if has_labels(member.labels, self.chosen)
        ]
        given = [
            TensorInfo(*frameworks.describe(arg))
            if isinstance(arg, tvm_ffi().Tensor)
            else frameworks.restore(arg)
            for arg in args
        ]
        nearest = find_nearest(kernel, members, given) if members else None
        self.count_miss(chip, given, nearest)
        if nearest:
            lines += describe_miss(kernel, nearest, given)
        elif links:
            lines.append(
                f"  to build it, stop excluding it on {links[0].arch} in {kernel.manifest}"
            )
        else:
            place = "the cpu" if device is None else f"cuda:{device}"
            lines += [
                f"  the tensors' device is {place}, and arch is {', '.join(kernel.libraries)}",
                f"  to build it, add {chip_name(chip)} to arch in {kernel.manifest}",
            ]
            if device is None or HOST in kernel.libraries:
                lines[-1] += ", or move the tensors"
        return NoVariantError("\n".join(lines))


def _chip_of(device: Device) -> int:
    return 0 if device is None else cuda.chip_of(device)


def _raising(handler: Callable[..., Any], *args: Any) -> None:
    result = handler(*args)
    if isinstance(result, tvm_ffi().core.Error):
        raise result.py_error()
