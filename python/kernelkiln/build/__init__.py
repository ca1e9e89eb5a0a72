"""Compiles a project into a wheel, or finds the wheel that the same inputs gave before."""
