# Measures on a self-hosted GPU runner, and fails on a regression. See docs/regressions.md.
name: bench

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: bench-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  bench:
    # A fork's code must not run on the runner.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 30
    env:
      BASELINE: ${{ vars.FAIRLAP_BASELINE || 'results/h100' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Measure
        run: make bench ARGS="--require-gpu --out results/ci"

      # Also after a wrong result, which fails the step above but leaves a run to explain it.
      - name: Compare
        if: ${{ !cancelled() && hashFiles('results/ci/run.json') != '' }}
        run: .venv/bin/fairlap compare "$BASELINE" results/ci --out "$GITHUB_STEP_SUMMARY"

      - name: Keep the run and its report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: fairlap-${{ github.sha }}-${{ github.run_attempt }}
          path: |
            results/ci
            reports/ci
