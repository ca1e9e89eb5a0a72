"""Runs and judges suites, in every runtime and in bundles.

This package is copied into each bundle as `kiln_runner`. It imports only itself (relatively), the
standard library and pytest, and runs on Python 3.9.
"""
