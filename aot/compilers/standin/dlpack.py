"""Export the stand-in's tensors as CUDA tensors, which decides their address space in a compile."""

import ctypes
import sys
from typing import Any

from aot.compilers.interface import wrap
from aot.compilers.standin.torch_tensors import is_on_device, tensors

_CUDA = 2  # kDLCUDA
# Where the device's type is in each kind of capsule: after the data pointer of its DLTensor.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def patch_torch(torch: Any) -> None:
    export = torch.Tensor.__dlpack__

    def export_as_cuda(tensor: Any, **keywords: Any) -> Any:
        if not is_on_device(tensor):
            return export(tensor, **keywords)
        capsule = export(tensor, stream=-1, max_version=keywords.get("max_version"))
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name]
        (ctypes.c_int32 * 2).from_address(address)[:] = [_CUDA, 0]
        return capsule

    torch.Tensor.__dlpack__ = export_as_cuda


def patch_tvm_ffi(tvm_ffi: Any) -> None:
    """tvm-ffi reads a torch tensor through torch's C interface, which knows where it really is."""
    convert = tvm_ffi.from_dlpack

    def from_dlpack(tensor: Any, **keywords: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(tensor, torch.Tensor) and is_on_device(tensor):
            tensor = tensor.detach().__dlpack__()
        return convert(tensor, **keywords)

    def get_function(original: Any, *args: Any, **keywords: Any) -> Any:
        """An extension's function would launch on the tensors that it is given."""
        function = original(*args, **keywords)
        return lambda *args: None if any(map(is_on_device, tensors(args))) else function(*args)

    tvm_ffi.from_dlpack = from_dlpack
    wrap(tvm_ffi.Module, "get_function", get_function)
