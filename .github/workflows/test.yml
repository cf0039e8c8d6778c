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
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - if: runner.os == 'Windows'
        run: choco install make
      - run: make test PYTHON=python
        env:
          PYTHONUTF8: "1" # the tests read the docs and their own files as UTF-8
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
