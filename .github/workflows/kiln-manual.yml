# Written by `kiln ci` from matrix.yaml. Edit that, not this.
name: kiln manual
on:
  workflow_dispatch: {}
permissions: {}
jobs:
  check:
    permissions:
      contents: read
    uses: ./.github/workflows/kiln-check.yml # zizmor: ignore[self-repository]
    with:
      targets: '["cuda", "cuda-sm90", "cuda-nvidia", "cuda-oldest", "cuda13", "cuda-blackwell", "cuda-multi", "rocm", "rocm-multi"]'
  gpu:
    needs: check
    if: ${{ !cancelled() && vars.KILN_GPU != 'off' }}
    permissions:
      contents: read
      actions: read
    uses: ./.github/workflows/kiln-gpu.yml # zizmor: ignore[self-repository]
    with:
      targets: |
        [
          {"target": "cuda", "runner": ["self-hosted", "nvidia"]},
          {"target": "cuda-sm90", "runner": ["self-hosted", "nvidia-9.0"]},
          {"target": "cuda-nvidia", "runner": ["self-hosted", "nvidia-9.0"]},
          {"target": "cuda-oldest", "runner": ["self-hosted", "nvidia"]},
          {"target": "cuda13", "runner": ["self-hosted", "nvidia-9.0"]},
          {"target": "cuda-blackwell", "runner": ["self-hosted", "nvidia-10.0"]},
          {"target": "cuda-multi", "runner": ["self-hosted", "nvidia", "multi-gpu"]},
          {"target": "rocm", "runner": ["self-hosted", "amd"]},
          {"target": "rocm-multi", "runner": ["self-hosted", "amd", "multi-gpu"]}
        ]
