"""Checks a wheel's bytes against what its target declares."""
