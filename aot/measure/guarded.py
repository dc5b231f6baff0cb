"""A tensor in a device's memory, between guard bytes."""

import ctypes
from contextlib import ExitStack
from typing import Any

import numpy as np

from aot.expr.reference import Array
from aot.measure.arrays import bits
from aot.measure.backends import Backend
from aot.model.dtypes import DTYPES
from aot.model.spec import Tensor

_ALIGN = 8192  # twice the most that a manifest can ask
_MAX_GUARD = 2**20
# Guard bytes for outputs. They are small numbers in any float type, so adding to them shows too.
_PATTERN = np.random.default_rng(0).integers(0x21, 0x40, 4099, np.uint8)

_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_CAPSULE_NAME = b"dltensor"  # a capsule keeps the pointer, and no copy


class _ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *(("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32), ("rank", ctypes.c_int32)),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *(("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64))),
        *(
            ("byte_offset", ctypes.c_uint64),
            ("owner", ctypes.c_void_p),
            ("deleter", ctypes.c_void_p),
        ),
    )


class Guarded:
    """A DLPack tensor, whose memory lasts as long as `stack`."""

    def __init__(
        self,
        tensor: Tensor,
        values: Array,
        strides: list[int],
        awkward: bool,
        backend: Backend,
        stack: ExitStack,
    ) -> None:
        self.tensor, self.values, self._backend = tensor, values, backend
        self._strides = strides
        reach = zip(values.shape, self._strides, strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in reach) if values.size else 0
        # Guard at least one row, because a kernel that overruns by a row may write anywhere in it.
        guard = min(_MAX_GUARD, _ALIGN * (2 + max(self._strides) * values.itemsize // _ALIGN))
        self._start = guard + tensor.align * awkward
        self._end = self._start + span * values.itemsize
        size = self._end + guard
        address = stack.enter_context(backend.allocate(size + _ALIGN))
        self._address = address + -address % _ALIGN
        # An input's guard bytes are NaN, so that an out-of-bounds read shows in the result.
        self._image = np.resize(_PATTERN, size) if tensor.out else np.full(size, 0xFF, np.uint8)
        self._inside(self._image)[...] = bits(values)
        self.restore()
        self._described = self._describe()

    def __dlpack__(self, **_: object) -> Any:
        return _new_capsule(ctypes.addressof(self._described), _CAPSULE_NAME, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._backend.device_type, 0

    def restore(self) -> None:
        self._backend.write(self._address, self._image)

    def collect(self) -> tuple[Array, str | None]:
        """Read the tensor back. Also return a description of any illegal write."""
        name, now = self.tensor.name, self._backend.read(self._address, self._image.size)
        values, changed = self._inside(now).view(self.values.dtype), now != self._image
        inside = self._inside(changed)
        if not self.tensor.out and changed.any() and inside.any():
            index = ", ".join(map(str, np.argwhere(inside)[0]))
            return values, f"it changed the input {name}[{index}]. If it should, write `out: true`"
        inside[...] = 0
        if not changed.any():
            return values, None
        first = int(np.argmax(changed))
        if first < self._start:
            place = f"{self._start - first} bytes before the start of {name}"
        elif first >= self._end:
            place = f"{first - self._end} bytes past the end of {name}"
        else:
            place = f"the padding between the rows of {name}"
        count = np.count_nonzero(changed)
        return values, f"it wrote out of bounds: {count} guard bytes changed, from {place}"

    def _inside(self, image: Array) -> Array:
        size = self.values.itemsize
        strides = [stride * size for stride in self._strides]
        return np.ndarray(self.values.shape, f"u{size}", image, self._start, strides)

    def _describe(self) -> _ManagedTensor:
        dtype, rank = DTYPES[self.tensor.dtype], self.values.ndim
        shape, strides = ((ctypes.c_int64 * rank)(*n) for n in (self.values.shape, self._strides))
        place = self._address + self._start, self._backend.device_type, 0
        return _ManagedTensor(*place, rank, dtype.code, dtype.bits, dtype.lanes, shape, strides)
