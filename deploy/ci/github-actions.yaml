# Copy this to .github/workflows/kernels.yaml. See docs/guides/deploying.md for what it needs.
name: kernels

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# Runs of one branch wait for each other, so that two never promote at once.
concurrency:
  group: kernels-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  # Where your copy of cute-aot is. Pin a commit: the job that signs installs it too.
  CUTE_AOT: git+https://git.example.com/cute-aot.git@COMMIT
  MANIFESTS: manifests
  AWS_REGION: us-east-1

jobs:
  # Building runs the pull request's code, so this job has no secret, no role and a store of its own.
  # It also runs on main, because a new pull request can restore only the cache that main saved.
  pull-request:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: actions/cache@v5
        with:
          path: .aot/store/cache
          key: aot-${{ github.sha }}
          restore-keys: aot-
      - name: Install
        run: pip install "cute-aot[build,measure] @ $CUTE_AOT"
      - name: Build, and verify the host kernels
        run: |
          aot check "$MANIFESTS"
          aot build "$MANIFESTS" --explain
          aot verify latest

  build:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    environment: staging
    permissions: {contents: read, id-token: write}
    env:
      AOT_STORE: ${{ vars.AOT_STORE }}
    outputs:
      release: ${{ steps.build.outputs.release }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - name: Install
        run: pip install "cute-aot[build,s3] @ $CUTE_AOT"
      - uses: aws-actions/configure-aws-credentials@v6
        with: {role-to-assume: "${{ vars.AOT_ROLE }}", aws-region: "${{ env.AWS_REGION }}"}
      # Later jobs take the digest, because anyone who can write to the store can move a tag.
      - name: Build
        id: build
        run: |
          aot build "$MANIFESTS" --tag candidate --drop --json |
            python -c 'import json, sys; print("release=" + json.load(sys.stdin)["release"])' \
            >> "$GITHUB_OUTPUT"

  check:
    needs: build
    # A runner with production's GPU, which can reach the metrics Redis.
    runs-on: [self-hosted, linux]
    environment: staging
    permissions: {id-token: write}
    strategy:
      matrix:
        # Those that your manifests have. Give each GPU a runner of its kind.
        arch: [host, sm_90a]
    env:
      AOT_STORE: ${{ vars.AOT_STORE }}
      RELEASE: ${{ needs.build.outputs.release }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      # This runner's Python outlives the job, and pip would keep an older commit of one version.
      - name: Install
        run: |
          python -m venv --clear "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install "cute-aot[measure,metrics,s3] @ $CUTE_AOT" \
            "nvidia-cuda-runtime==13.*"
      - uses: aws-actions/configure-aws-credentials@v6
        with: {role-to-assume: "${{ vars.AOT_ROLE }}", aws-region: "${{ env.AWS_REGION }}"}
      - name: Verify every variant against its reference
        run: aot verify "$RELEASE" --arch "$ARCH" --strict
      # This fails if production has reported no calls, so set the variable for the first release.
      - name: Check that it serves production's calls
        if: vars.AOT_SKIP_COVER != 'true'
        env:
          AOT_METRICS_URL: ${{ secrets.AOT_METRICS_URL }}
        run: aot cover "$RELEASE"

  # Only this job has the key. It checks nothing out, and runs no code of the kernels.
  promote:
    needs: [build, check]
    runs-on: ubuntu-24.04
    environment: production
    permissions: {id-token: write}
    env:
      AOT_STORE: ${{ vars.AOT_STORE }}
      RELEASE: ${{ needs.build.outputs.release }}
    steps:
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - name: Install
        run: pip install "cute-aot[s3,signing] @ $CUTE_AOT"
      - uses: aws-actions/configure-aws-credentials@v6
        with: {role-to-assume: "${{ vars.AOT_ROLE }}", aws-region: "${{ env.AWS_REGION }}"}
      - name: Check every stored byte, sign the release and move the tag
        env:
          SIGNING_KEY: ${{ secrets.AOT_SIGNING_KEY }}
          # To retire a kernel, set this to the refused release's digest, and run this job again.
          DROP_RELEASE: ${{ vars.AOT_DROP_RELEASE }}
        run: |
          key=$(mktemp)
          trap 'rm -f "$key"' EXIT
          printenv SIGNING_KEY > "$key"
          options=(--sign "$key")
          if [ "$DROP_RELEASE" = "$RELEASE" ]; then options+=(--drop); fi
          aot tag prod "$RELEASE" "${options[@]}"
