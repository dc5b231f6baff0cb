"""Find, fingerprint and guard what a compile reads: files, packages and bytecode."""
