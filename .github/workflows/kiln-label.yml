# Written by `kiln ci` from matrix.yaml. Edit that, not this.
name: kiln label
on:
  pull_request_target: # zizmor: ignore[dangerous-triggers] no step checks out the pull request
    types: [labeled]
permissions: {}
jobs:
  approve:
    if: github.event.label.name == 'gpu'
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    permissions:
      actions: read
      checks: read
      pull-requests: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      NUMBER: ${{ github.event.number }}
      COMMIT: ${{ github.event.pull_request.head.sha }}
      LABEL: gpu
    outputs:
      run-id: ${{ steps.run.outputs.id }}
    steps:
      - run: gh api --method DELETE "repos/$GH_REPO/issues/$NUMBER/labels/$LABEL" --silent
      - id: run
        run: |
          run=$(gh run list --workflow kiln-ci.yml --event pull_request --commit "$COMMIT" \
            --json databaseId --jq '.[0].databaseId // ""')
          [ -n "$run" ] || { echo "::error::No run has built $COMMIT. Let CI run, then add the label again."; exit 1; }
          gh run watch "$run" --interval 60 > /dev/null
          echo "id=$run" >> "$GITHUB_OUTPUT"
  gpu:
    needs: approve
    permissions:
      contents: read
      actions: read
    uses: ./.github/workflows/kiln-gpu.yml # zizmor: ignore[self-repository]
    with:
      targets: |
        [
          {"target": "cuda", "runner": ["self-hosted", "nvidia"]},
          {"target": "cuda-sm90", "runner": ["self-hosted", "nvidia-9.0"]}
        ]
      run-id: ${{ needs.approve.outputs.run-id }}
