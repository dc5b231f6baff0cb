"""The side of a build that imports the DSL. It runs only inside a fork server.

These files are part of the toolchain's fingerprint, and so is what they import of this package:
see `packages.DRIVER`.
"""
