"""Device code that any kernel may import. Its modules need the DSL; this file must not."""
