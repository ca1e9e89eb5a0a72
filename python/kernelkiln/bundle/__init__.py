"""One file that holds a wheel, its tests and the runner. Every test run, local ones too, runs a bundle."""
