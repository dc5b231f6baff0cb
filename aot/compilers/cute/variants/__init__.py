"""Compile a manifest's variants. These modules run in a fork server, beside the DSL."""
