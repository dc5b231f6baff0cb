"""Tell cheaply whether any of many namespaces and containers has changed."""

import ctypes
import gc
import itertools
import operator
import sys
import types
from typing import Any

# Up to 3.13, CPython gives a dictionary a new version number at each change (PEP 509). It follows
# the object's header and its length.
_HAS_VERSIONS = sys.implementation.name == "cpython" and sys.version_info < (3, 14)
_VERSION_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)


class Watch:
    """Add each thing before reading it, so that no change by another thread goes unnoticed."""

    def __init__(self) -> None:
        self._dictionaries: list[dict[str, Any]] = []  # which keeps their memory in place
        self._versions: list[ctypes.c_uint64] = []
        self._versions_before = bytearray()
        self._views: list[Any] = []
        self._values_before: list[object] = []

    def add_namespace(self, owner: Any) -> None:
        """Watch the attributes of a module, a class or an instance."""
        namespace = vars(owner)
        # An instance's attributes can change without its dictionary being told.
        if not _HAS_VERSIONS or not issubclass(type(owner), type | types.ModuleType):
            return self.add_container(namespace.values())
        if type(namespace) is types.MappingProxyType:
            (namespace,) = gc.get_referents(namespace)
        if type(namespace) is not dict:
            return self.add_container(namespace.values())
        version = ctypes.c_uint64.from_address(id(namespace) + _VERSION_OFFSET)
        self._dictionaries.append(namespace)
        self._versions.append(version)
        self._versions_before += bytes(version)
        return None

    def add_container(self, values: Any) -> None:
        """Watch which objects a list, a set or a dictionary's view holds."""
        self._views.append(values)
        self._values_before += values

    def has_changed(self) -> bool:
        if b"".join(self._versions) != self._versions_before:
            return True
        now = itertools.chain.from_iterable(self._views)
        size = sum(map(len, self._views))
        return size != len(self._values_before) or not all(
            map(operator.is_, now, self._values_before)
        )
