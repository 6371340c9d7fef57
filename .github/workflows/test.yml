name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install torch==2.13.0 -e ".[test${{ runner.os == 'Linux' && ',cuda13' || '' }}]"
      - run: python -m xkern check
      - run: python -m pytest -q -n auto --dist loadfile ${{ runner.os != 'Linux' && '--thin' || '' }}
