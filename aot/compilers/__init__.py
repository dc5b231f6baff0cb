"""The compilers that the drop-in cache covers. Each is a package with the `Compiler` interface.

Every Python under `aot run` imports this, so it imports nothing.
"""

# For each compiler, the module whose import starts the cache, if it has one, and a part of the name
# of a file that it loads, by which `aot run` notices a process that lacks the cache.
COMPILERS = {
    "cute": ("cutlass", "/_cutlass_ir."),
    "triton": ("triton", "/libtriton."),
    "nvcc": ("", "/nvvm/bin/cicc"),
}


# The disk caches that would answer before a compiler is asked, and so hide a compile.
OTHER_CACHES_OFF = {
    "CUTE_DSL_DISABLE_FILE_CACHING": "1",
    "QUACK_CACHE_ENABLED": "0",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "0",
    "FLASHINFER_CUTE_DSL_DISABLE_CACHE": "1",
    "B12X_COMPILE_DISK_CACHE": "0",
    "SGLANG_CUTE_AOT_CACHE_DIR": "",
    "CUDNN_FRONTEND_DISABLE_COMPILED_CACHE": "1",
    "MM_SPARSE_ATTN_AOT_DISABLE": "1",
}
# Under a record, libraries keep their caches in a temporary folder whose name starts like this.
# It is hidden, as their usual folders are.
RECORD_FOLDER = ".aot-record-"
