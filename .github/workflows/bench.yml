# Measures on a self-hosted GPU runner, and fails on a regression. See docs/regressions.md.
name: bench

on:
  push:
    branches: [main]
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  workflow_dispatch:

permissions:
  contents: read

# A group keeps only its latest pending run, so each push to main has a group of its own.
concurrency:
  group: bench-${{ github.event_name == 'pull_request' && github.ref || github.run_id }}
  cancel-in-progress: true

jobs:
  bench:
    # A fork's code must not run on the runner.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    env:
      BASELINE: ${{ vars.FAIRLAP_BASELINE }}
      RUNS: ${{ vars.FAIRLAP_RUNS }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 2 # a pull request is checked out as a merge, whose first parent is its base

      - name: Measure the pull request and its base
        if: github.event_name == 'pull_request'
        env:
          COMPARE_ARGS: ${{ contains(github.event.pull_request.labels.*.name, 'drops-cases') && '--subset' || '' }}
        run: make --silent regress BASE=HEAD^1 ARGS="--require-gpu --out results/ci" >> "$GITHUB_STEP_SUMMARY"

      - name: Measure
        if: github.event_name != 'pull_request'
        run: make bench ARGS="--require-gpu --out results/ci"

      # Also after a wrong result, which fails the step above but leaves a run to explain it.
      - name: Add the run to the main branch's history
        if: ${{ !cancelled() && github.ref == 'refs/heads/main' && hashFiles('results/ci/run.json') != '' }}
        run: |
          # Outside the workspace, which every checkout wipes.
          runs="${RUNS:-$HOME/fairlap-runs/$GITHUB_REPOSITORY}"
          mkdir -p "$runs"
          cp -r results/ci "$runs/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          .venv/bin/fairlap history "$runs" ${BASELINE:+--baseline "$BASELINE"}

      - name: Keep the runs and their reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: fairlap-${{ github.sha }}-${{ github.run_attempt }}
          path: |
            results/ci
            reports/ci
            reports/history
