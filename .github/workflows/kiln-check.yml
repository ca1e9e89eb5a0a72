# Written by `kiln ci` from matrix.yaml. Edit that, not this.
name: kiln check
on:
  workflow_call:
    inputs:
      targets:
        type: string
        required: true
      cache:
        type: boolean
        default: true
permissions: {}
jobs:
  check:
    name: check ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(inputs.targets) }}
    env:
      TARGET: ${{ matrix.target }}
      KILN_REGISTRY: ${{ vars.KILN_REGISTRY }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/kiln # zizmor: ignore[self-repository]
        with:
          room: 'true'
      - if: inputs.cache
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/kernelkiln/ccache
          key: kiln-ccache-${{ matrix.target }}-${{ github.sha }}
          restore-keys: kiln-ccache-${{ matrix.target }}-
      - run: kiln bundle "$TARGET" --runtime docker
      - run: kiln check "$TARGET" --runtime docker
      - if: failure()
        run: rm -f out/"$TARGET/$TARGET.pyz"
      - if: ${{ !cancelled() }}
        run: kiln report --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: check-${{ matrix.target }}
          path: out/${{ matrix.target }}
          overwrite: true
