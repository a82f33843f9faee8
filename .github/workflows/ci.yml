name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  all-checks:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'  # the checkout belongs to a user outside the container
      - run: .ci/run

  platform:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the lowest versions
        run: |
          python -m pip install uv==0.13.15
          python -m uv pip install --system --resolution lowest-direct .
      - name: Run a model and the command line
        run: |
          cliffless --help
          cliffless compile zoo:mobilenetv2 -o mobilenet.cliff
          cliffless run mobilenet.cliff
          cliffless bench zoo:mobilenetv2 --html report.html
      - name: Install the pinned versions
        run: python -m uv pip install --system --requirement requirements-dev.txt
      - name: Test
        run: python -m pytest --portable
