# Written by `kiln ci` from matrix.yaml. Edit that, not this.
name: kiln release
on:
  release:
    types: [published]
  workflow_dispatch:
    inputs:
      publish:
        description: Upload the wheels to PyPI
        type: boolean
        default: false
permissions: {}
jobs:
  check:
    permissions:
      contents: read
    uses: ./.github/workflows/kiln-check.yml # zizmor: ignore[self-repository]
    with:
      targets: '["cpu", "cuda"]'
      cache: false
  gpu:
    needs: check
    permissions:
      contents: read
      actions: read
    uses: ./.github/workflows/kiln-gpu.yml # zizmor: ignore[self-repository]
    with:
      targets: |
        [
          {"target": "cuda", "runner": ["self-hosted", "nvidia"]}
        ]
  gather:
    needs: [check, gpu]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/kiln # zizmor: ignore[self-repository]
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: '{check,test}-*'
          path: ${{ runner.temp }}/results
      - env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
        run: kiln release cpu cuda --pypi cuda --results "$RUNNER_TEMP/results" --tag="$TAG"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: dist
          overwrite: true
  pypi:
    needs: gather
    if: github.event_name == 'release' || inputs.publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      id-token: write
    environment: pypi
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: dist/pypi
