"""Programs that are copied into a runtime and run by its Python: standard library only, Python 3.9."""
