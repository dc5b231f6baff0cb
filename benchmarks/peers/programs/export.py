"""Export variants in the way that the DSL documents: export.py FOLDER ARCH SIZE..."""

import sys

# The DSL imports these wherever they are installed, and needs none of them.
sys.modules.update(dict.fromkeys(["torch", "jax", "cupy", "ml_dtypes"]))


def export(folder: str, arch: str, *sizes: str) -> None:
    sys.path.insert(0, folder)
    import cutlass
    import cutlass.cute as cute
    from cutlass.cute import runtime
    from scale import Scale

    on_host = arch == "host"
    space = cutlass.AddressSpace.generic if on_host else cutlass.AddressSpace.gmem
    options = "--enable-tvm-ffi" + ("" if on_host else f" --gpu-arch {arch}")
    for size in sizes:
        x, y = (
            runtime.make_fake_compact_tensor(
                cutlass.Float32, (int(size),), memspace=space, assumed_align=16
            )
            for _ in range(2)
        )
        stream = None if on_host else runtime.make_fake_stream(use_tvm_ffi_env_stream=True)
        compiled = cute.compile(Scale(arch, 256), x, y, cutlass.Float32(0), stream, options=options)
        compiled.export_to_c(f"{folder}/{size}.o", function_name="scale")


export(*sys.argv[1:])
