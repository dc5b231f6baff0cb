"""Link a kernel's objects and the dispatcher in `native/` into a library."""
