"""The example kernels, launched from a release on a real GPU."""

import os
import sys
import tempfile
import threading

import pytest
from projects import ROOT, python, run

import aot

TOLERANCE = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}


@pytest.fixture
def kernels(torch, release):
    return release("examples")


def rmsnorm_case(torch, dtype="bfloat16", hidden=4096, rows=33):
    x = torch.randn(rows, hidden, device="cuda", dtype=getattr(torch, dtype))
    w = torch.randn(hidden, device="cuda", dtype=x.dtype)
    return x, w, torch.full_like(x, float("nan"))


def assert_normalised(torch, x, w, y):
    expected = torch.nn.functional.rms_norm(x.float(), w.shape, w.float(), 1e-6)
    tolerance = TOLERANCE[str(x.dtype).removeprefix("torch.")]
    torch.testing.assert_close(y.float(), expected, rtol=tolerance, atol=tolerance)


def launched(kernels, name):
    return [variant["labels"] for variant in kernels.stats()["kernels"][name]["variants"]]


@pytest.mark.parametrize("hidden", [4096, 8192])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_rmsnorm_matches_torch(torch, kernels, dtype, hidden):
    x, w, y = rmsnorm_case(torch, dtype, hidden)
    kernels["rmsnorm"](x, w, y, 1e-6)
    assert_normalised(torch, x, w, y)
    assert launched(kernels, "rmsnorm") == [{"dtype": dtype, "hidden": hidden}]


@pytest.mark.parametrize(("shape", "tile"), [((257, 95), "ragged"), ((128, 320), "whole")])
@pytest.mark.parametrize("layout", ["row", "column"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_transpose_matches_torch(torch, kernels, dtype, layout, shape, tile):
    x = torch.randn(shape, device="cuda", dtype=getattr(torch, dtype))
    if layout == "column":
        x = x.T.contiguous().T
    y = torch.zeros(shape[::-1], device="cuda", dtype=x.dtype)
    kernels["transpose"](x, y)
    assert torch.equal(y, x.T)
    assert launched(kernels, "transpose") == [{"dtype": dtype, "layout": layout, "tile": tile}]


def test_one_row_no_rows_and_parameters_are_accepted(torch, kernels):
    x, w, y = rmsnorm_case(torch, rows=1)
    padded = x.as_strided(x.shape, (12345, 1))
    kernels["rmsnorm"](padded, torch.nn.Parameter(w), y, 1e-6)
    assert_normalised(torch, x, w, y)
    kernels["rmsnorm"](x[:0], w, y[:0], 1e-6)
    torch.cuda.synchronize()
    assert kernels.stats()["launches"] == 2


def test_more_than_two_billion_elements(torch, kernels):
    x, w, y = rmsnorm_case(torch, hidden=8192, rows=2**18 + 3)
    kernels["rmsnorm"](x, w, y, 1e-6)
    assert_normalised(torch, x[-5:], w, y[-5:])


@pytest.mark.parametrize("warm", [False, True])
def test_the_launch_is_on_the_current_stream(torch, kernels, warm):
    x, w, y = rmsnorm_case(torch)
    if warm:
        kernels["rmsnorm"](x, w, y, 1e-6)
    later = torch.randn_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream, the kernel would run before the copy.
        torch.cuda._sleep(1_000_000_000)
        x.copy_(later)
        kernels["rmsnorm"](x, w, y, 1e-6)
    torch.cuda.synchronize()
    assert_normalised(torch, later, w, y)


def test_a_process_can_make_its_first_call_inside_graph_capture(torch, store_with, tmp_path):
    code = """
        import sys, torch, aot
        x = torch.zeros(8, 4096, device="cuda")
        w, y = torch.ones(4096, device="cuda"), torch.zeros_like(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            aot.open("examples", store=sys.argv[1])["rmsnorm"](x, w, y, 1e-6)
        x.normal_()
        assert not y.any()
        graph.replay()
        torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, [4096], w, 1e-6))
        print("cutlass" in sys.modules)
    """
    assert python(code, store_with("examples"), AOT_CACHE_DIR=tmp_path) == "False"


def test_cupy_arrays_use_cupys_stream_and_import_no_torch(store_with):
    pytest.importorskip("cupy", reason="this GPU test launches CuPy arrays")
    code = """
        import sys, cupy as cp, aot
        rmsnorm = aot.open("examples", store=sys.argv[1])["rmsnorm"]
        x, w = cp.zeros((8, 4096), "float32"), cp.random.rand(4096, dtype="float32")
        y, later = cp.zeros_like(x), cp.random.rand(8, 4096, dtype="float32")
        def check():
            cp.cuda.Device().synchronize()
            expected = x / cp.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w
            cp.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
            y.fill(0)
            cp.cuda.Device().synchronize()
        stream = cp.cuda.Stream(non_blocking=True)
        with stream:
            stream.begin_capture()
            rmsnorm(x, w, y, 1e-6)
            graph = stream.end_capture()
        x[:] = later + 1
        assert not y.any()
        graph.launch()
        check()
        spin = cp.RawKernel(
            'extern "C" __global__ void spin() {'
            " long long start = clock64(); while (clock64() - start < 500000000); }", "spin")
        with stream:
            spin((1,), (1,), ())
            x[:] = later
            rmsnorm(x, w, y, 1e-6)
        check()
        rmsnorm(x, w, y, 1e-6)
        check()
        print("torch" in sys.modules)
    """
    assert python(code, store_with("examples")) == "False"


def test_cupy_after_torch_still_gets_its_own_stream(torch, kernels):
    cupy = pytest.importorskip("cupy", reason="this GPU test launches CuPy arrays")
    x, w, y = rmsnorm_case(torch, "float32")
    kernels["rmsnorm"](x, w, y, 1e-6)
    arrays = [cupy.from_dlpack(tensor) for tensor in (x, w, y)]
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        kernels["rmsnorm"](*arrays, 1e-6)
        stream.begin_capture()
        kernels["rmsnorm"](*arrays, 1e-6)
        graph = stream.end_capture()
    torch.cuda.synchronize()
    x.normal_()
    torch.cuda.synchronize()
    graph.launch()
    torch.cuda.synchronize()
    assert_normalised(torch, x, w, y)
    assert kernels.stats()["launches"] == 3


@pytest.mark.parametrize("own_stream", [True, False])
def test_a_call_with_torch_and_cupy_tensors_orders_both_streams(torch, kernels, own_stream):
    cupy = pytest.importorskip("cupy", reason="this GPU test launches CuPy arrays")
    x, w, y = rmsnorm_case(torch, "float32")
    source = cupy.from_dlpack(x)
    late, out, copied = (cupy.zeros_like(source) for _ in range(3))
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() {'
        " long long start = clock64(); while (clock64() - start < 200000000); }",
        "spin",
    )
    kernels["rmsnorm"](source, w, y, 1e-6)
    torch.cuda._sleep(1)
    cupys = cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null
    with cupys, torch.cuda.stream(torch.cuda.Stream()):
        # The first round loads each kernel, which waits for the whole GPU.
        for _ in range(2):
            for array in (late, out, copied):
                array.fill(0)
            torch.cuda.synchronize()
            spin((1,), (1,), ())
            late[:] = source
            kernels["rmsnorm"](late, w, out, 1e-6)
            torch.cuda._sleep(200_000_000)
            kernels["rmsnorm"](late, w, late, 1e-6)
            copied[:] = late
            torch.cuda.synchronize()
    for result in (out, copied):
        assert_normalised(torch, x, w, torch.from_dlpack(result))


def test_many_threads_can_make_the_first_call(torch, kernels):
    cases = [rmsnorm_case(torch) for _ in range(16)]
    barrier = threading.Barrier(len(cases))

    def launch(case):
        barrier.wait()
        kernels["rmsnorm"](*case, 1e-6)

    threads = [threading.Thread(target=launch, args=(case,)) for case in cases]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for case in cases:
        assert_normalised(torch, *case)


def test_another_architectures_release_is_refused_and_torch_goes_on(torch, release):
    if torch.cuda.get_device_capability() == (10, 0):
        pytest.skip("needs a GPU that is not sm_100")
    kernels = release("blackwell-only")
    x, w, y = rmsnorm_case(torch)
    with pytest.raises(aot.NoVariantError, match="arch is sm_100a"):
        kernels["rmsnorm"](x, w, y, 1e-6)
    assert torch.equal((x + x).cpu(), x.cpu() * 2)
    assert kernels.stats()["downloads"] + kernels.stats()["cache_hits"] == 0


def test_wrong_calls_launch_nothing(torch, kernels):
    x, w, y = rmsnorm_case(torch)
    rmsnorm = kernels["rmsnorm"]
    wide = torch.randn(33, 5120, device="cuda", dtype=x.dtype)
    for args, message in [
        ((x, w.cpu(), y), "w is on cpu"),
        ((x.cpu(), w.cpu(), y.cpu()), "device is the cpu"),
        ((wide, wide[0], wide), "add 5120 to matrix.hidden in rmsnorm.yaml"),
        ((wide[:, :4096], w, y), "x.strides"),
        ((x, wide[0, 1:4097], y), "w is aligned to 2 bytes"),
        ((x, w.half(), y), "w.dtype is float16"),
    ]:
        with pytest.raises(aot.NoVariantError, match=message):
            rmsnorm(*args, 1e-6)
    assert y.isnan().all()
    assert (kernels.stats()["launches"], kernels.stats()["misses"]) == (0, 6)


def test_the_demo_runs_on_the_gpu(store_with, tmp_path):
    from aot.store import open_store, tags

    store = open_store(store_with("examples"))
    tags.move(store, "latest", tags.resolve(store, "examples"))
    done = run([sys.executable, ROOT / "examples" / "launch.py", store.url])
    assert "rmsnorm ran on the GPU" in done.stdout, done.stdout + done.stderr


def test_an_export_is_preloaded_and_run_by_a_user_with_no_root_network_or_home(store_with):
    code = """if True:
        import os, sys
        sys.modules.update(dict.fromkeys(["yaml", "boto3", "celery", "cutlass", "torch"]))
        sys.path.append(sys.argv[2])
        import numpy as np, aot
        from gpu_array import GpuArray
        assert os.geteuid() and not os.access(sys.argv[1], os.W_OK)
        sys.addaudithook(lambda event, args: event.startswith("socket.") and os._exit(9))
        kernels = aot.open("examples", store=sys.argv[1], offline=True)
        kernels.preload("transpose")
        assert kernels.stats()["downloads"] == 1
        x = np.arange(35, dtype="float32").reshape(5, 7)
        y = np.zeros((7, 5), "float32")
        kernels["transpose"](GpuArray(x), on_gpu := GpuArray(y))
        on_gpu.copy_back()
        print((y == x.T).all(), kernels.stats()["downloads"])
    """
    with tempfile.TemporaryDirectory() as folder:
        aot_command = [sys.executable, "-m", "aot", "--store", store_with("examples")]
        assert run([*aot_command, "export", "examples", folder]).returncode == 0
        run(["chmod", "-R", "a=rX", folder])
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        plain = ["unshare", "--net", *nobody] if os.geteuid() == 0 else []
        command = [*plain, sys.executable, "-c", code, folder, ROOT / "examples"]
        done = run(command, HOME=f"{folder}/none", XDG_CACHE_HOME="")
        run(["chmod", "-R", "u+w", folder])
    assert done.stdout == "True 1\n", done.stderr
