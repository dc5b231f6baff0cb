"""The compilers that the drop-in cache covers. Each is a package with the `Compiler` interface.

Every Python under `aot run` imports this, so it imports nothing.
"""

# For each compiler, the module whose import starts the cache, and a part of the name of a library
# that it loads, by which `aot run` notices a process that has the compiler and lacks the cache.
COMPILERS = {
    "cute": ("cutlass", "/_cutlass_ir."),
    "triton": ("triton", "/libtriton."),
}


OTHER_CACHES_OFF = {
    "CUTE_DSL_DISABLE_FILE_CACHING": "1",
    "QUACK_CACHE_ENABLED": "0",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "0",
}
