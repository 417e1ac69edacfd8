"""Modelled power cuts. docs/internals/storage-tests.md has the method."""
