# Lint and every test that needs no GPU. make installs nvcc, so the CUDA sources are compiled too.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A group keeps only its latest pending run, so each push to main has a group of its own.
concurrency:
  group: test-${{ github.event_name == 'pull_request' && github.ref || github.run_id }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # torch's CPU build. Its CUDA build would fill the runner's disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt

      - name: Keep the compiled kernels
        uses: actions/cache@v4
        with:
          path: ~/.cache/fairlap
          key: kernels-${{ hashFiles('kernels/**', 'tests/**/*.cu*', 'constraints.txt') }}
          restore-keys: kernels-

      - run: make test
