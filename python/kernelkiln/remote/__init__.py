"""Runs a bundle's suites on another machine, and judges here what comes back."""
