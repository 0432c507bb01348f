name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  dev:
    name: ./dev ${{ matrix.command }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      # The tests make namespaces and trace their children, and ThreadSanitizer turns address randomisation off.
      options: >-
        --init --cap-add SYS_PTRACE --cap-add SYS_ADMIN --cap-add NET_ADMIN
        --security-opt seccomp=unconfined --security-opt apparmor=unconfined --ulimit memlock=-1
    strategy:
      fail-fast: false
      matrix:
        command:
          - test
          - bench --gate 'cost-*'
          - test-kernel short
          - test-compat
          - test-install
          - test-sanitized address
          - test-sanitized thread
          - soak 100
          - lint
          - docs
    steps:
      # Without git, the checkout would be no repository.
      - run: apt-get update && apt-get install -y ca-certificates git zstd && git config --global safe.directory "$PWD"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: ~/.cache
          key: ${{ matrix.command }}/${{ github.sha }}
          restore-keys: ${{ matrix.command }}/
      # It installs what it needs. CI is set, so warnings are errors and ccache is used.
      - run: ./dev ${{ matrix.command }}
