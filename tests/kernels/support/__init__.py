"""Shared by the suites. A contract is a class of tests that each suite runs on its own back ends."""
