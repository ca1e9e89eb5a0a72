version: 1

project:
  modules: [saxpy._C]

images:
  cuda12.8: {python: "3.12", torch: "2.10.0", cuda: "12.8", pip: [numpy]}

targets:
  cuda:
    image: cuda12.8
    arch: ["8.0", "9.0+PTX"]
    suites: [cpu, gpu]

suites:
  cpu: {paths: [tests], defers-to: gpu, min-passed: 6}
  gpu: {paths: [tests], gpu: true, min-passed: 12}
