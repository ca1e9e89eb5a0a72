# Written by `kiln ci` from matrix.yaml. Edit that, not this.
name: Set up kiln
description: Installs kiln.
inputs:
  room:
    description: Free the disk of a hosted runner for an image.
    default: 'false'
runs:
  using: composite
  steps:
    - if: inputs.room == 'true' && runner.environment == 'github-hosted'
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift /opt/hostedtoolcache/CodeQL
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.12"
    - shell: bash
      run: python -m pip install --quiet -r requirements/tool.txt .
