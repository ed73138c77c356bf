name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # Debian, because the tests take their NATS servers and Chromium from its packages.
    container:
      image: rust:1.95-bookworm
      # The chaos run mounts a disk of its own, to fill it.
      options: --cap-add SYS_ADMIN --security-opt apparmor=unconfined
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Install the linters
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          npm install --global typescript@5.9 @biomejs/biome@2.4
      - run: .ci/run
      - run: cargo xtask package
