version: 1

project:
  modules: [rms_norm]

images:
  cuda12.8: {python: "3.12", torch: "2.10.0", cuda: "12.8", pip: [numpy]}

targets:
  cuda:
    image: cuda12.8
    jit: true
    suites: [cpu, gpu]

suites:
  cpu: {paths: [tests], defers-to: gpu, min-passed: 2}
  gpu: {paths: [tests], gpu: true, min-passed: 8}
