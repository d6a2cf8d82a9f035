name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    # The tests need root, namespaces and Debian 12's packages.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test, lint, dist]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the version comes from the tags
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make ${{ matrix.target }}
      - if: matrix.target == 'dist'
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
