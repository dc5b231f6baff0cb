"""Make the calls of a server or a training job, under a stand-in for an H100."""

import ctypes
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import tvm_ffi
from cutlass import cute
from torch.nn.attention.flex_attention import flex_attention

EXTENSION = """
int cuLaunchKernel(void), cuMemAlloc_v2(void);
/* It returns the driver's status, as an integer of tvm-ffi. */
int __tvm_ffi_launch(void* self, void* args, int count, long* result) {
  result[0] = 1, result[1] = cuMemAlloc_v2() & cuLaunchKernel();
  return 0;
}
"""


def on_gpu(*shape, **keywords):
    return torch.ones(*shape, device="cuda", **keywords)


def alignment():
    @cute.jit
    def nothing(x: cute.Tensor):
        pass

    for size in (*range(1, 40), 100_000):
        made = on_gpu(size), torch.ones(size).cuda(), on_gpu(size) * 1, on_gpu(1).repeat(size)
        grown = on_gpu(size).resize_(size + 1000)[:size]
        for tensor in (*made, grown):
            assert (tensor.data_ptr() % 512, tensor.sum().item(), tensor.is_cuda) == (0, size, True)
    cute.compile(nothing, cute.runtime.from_dlpack(on_gpu(64), assumed_align=128))


def management():
    nvml, handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    count, major, minor, name = *(ctypes.c_int() for _ in range(3)), ctypes.create_string_buffer(96)
    assert nvml.nvmlInitWithFlags(0) == nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0
    assert nvml.nvmlDeviceGetHandleByIndex_v2(ctypes.c_uint(0), ctypes.byref(handle)) == 0
    nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
    nvml.nvmlDeviceGetName(handle, name, 96)
    assert (count.value, major.value, minor.value) == (1, 9, 0)
    assert name.value.decode() == torch.cuda.get_device_name()
    assert nvml.nvmlDeviceGetUUID(handle, name, 96) == 3


def device():
    properties = torch.cuda.get_device_properties(0)
    assert (properties.is_integrated, getattr(properties, "gcnArchName", "none")) == (0, "none")
    assert torch.cuda.mem_get_info() == (properties.total_memory,) * 2
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()), torch.Stream("cuda") as stream:
        torch.Event("cuda").record(stream)
        assert isinstance(torch.cuda.current_stream(), torch.Stream)


def generators():
    generator = torch.Generator("cuda").manual_seed(7)
    generator.set_offset(4)
    state, first = generator.get_state(), torch.rand(4, device="cuda", generator=generator)
    assert (generator.device.type, state.view(torch.int64).tolist()) == ("cuda", [7, 4])
    assert torch.rand(4, device="cuda", generator=generator.set_state(state)).equal(first)
    assert torch.cuda.default_generators[0].device.type == "cuda"
    assert torch.Generator().device.type == "cpu"
    assert isinstance(torch.default_generator, torch.Generator)


def one_rank():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, where = dist.HashStore(), torch.device("cuda", 0)
    dist.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=where)
    dist.all_reduce(total := on_gpu(2), group=dist.new_group([0], backend="nccl"))
    dist.barrier()
    assert (total.is_cuda, total.tolist()) == (True, [1, 1])
    dist.destroy_process_group()


def extensions():
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-lcuda", "-o", "extension.so"]
    subprocess.run(command, input=EXTENSION.encode(), check=True)
    module = tvm_ffi.load_module(os.path.abspath("extension.so"))
    assert (module.launch(on_gpu(1)), bool(module.launch())) == (None, True)

    # These have no body in Python, so the stand-in takes them for C++.
    library, operators = torch.library.Library("calls", "DEF"), torch.ops.calls
    library.define("fill(Tensor(a!) out) -> ()")
    library.define("view(Tensor x) -> Tensor")
    for name in ("shaped", "unknown"):
        library.define(f"{name}(Tensor x, int size) -> Tensor")
    torch.library.register_fake("calls::shaped", lambda x, size: x.new_empty(size), lib=library)
    assert operators.fill(on_gpu(1)) is None
    shaped = operators.shaped(on_gpu(1), 3)
    assert (shaped.is_cuda, shaped.tolist()) == (True, [0, 0, 0])
    view = operators.view(pinned := torch.zeros(2, pin_memory=True))
    pinned += 1
    assert (view.is_cuda, pinned.is_cuda, view.tolist()) == (True, False, [1, 1])
    with pytest.raises(RuntimeError, match=r"operator calls::unknown.*register_fake"):
        operators.unknown(on_gpu(1), 3)


def flex():
    x = on_gpu(1, 2, 128, 64, dtype=torch.bfloat16, requires_grad=True)
    result = torch.compile(flex_attention)(x, x, x, kernel_options={"BACKEND": "FLASH"})
    result.sum().backward()
    assert result.is_cuda and x.grad.is_cuda and result.equal(x)


if sys.argv[1]:  # A method that older versions of torch lack
    setattr(torch.UntypedStorage, sys.argv[1], property())
for check in (alignment, management, device, generators, one_rank, extensions, flex):
    check()
print("all answered")
