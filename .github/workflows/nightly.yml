name: Nightly

on:
  schedule:
    - cron: '17 2 * * *'
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 270
    container:
      # Its apt offers both kernels of the Soft-RoCE guests, 6.1 and 6.12.
      image: debian:12
      # The tests make namespaces and trace their children, and ThreadSanitizer turns address randomisation off.
      options: >-
        --init --cap-add SYS_PTRACE --cap-add SYS_ADMIN --cap-add NET_ADMIN
        --security-opt seccomp=unconfined --security-opt apparmor=unconfined --ulimit memlock=-1
    steps:
      # Without git, the checkout would be no repository.
      - run: apt-get update && apt-get install -y ca-certificates git zstd && git config --global safe.directory "$PWD"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/nightly
