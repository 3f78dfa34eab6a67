name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade tests build an earlier release from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          # The oldest that package.json allows. The cluster tests cover the image's version.
          node-version: 20
          cache: npm
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - name: Allow the tests their user namespaces, and kind its four nodes
        run: >-
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288
      - run: PATH="$PATH:$RUNNER_TEMP/bin" .ci/run --no-skip
