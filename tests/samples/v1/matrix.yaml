version: 1
project: {modules: [tiny._c]}
images:
  tiny: {python: "3.12"}
targets:
  cpu: {image: tiny, suites: [unit], benchmarks: [calls]}
  other: {image: tiny, suites: [unit], env: {FLAVOUR: other}}
suites:
  unit: {paths: [tests]}
benchmarks:
  calls: {script: bench.py}
