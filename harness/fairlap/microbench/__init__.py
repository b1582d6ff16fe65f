"""The harness's cases under pytest-benchmark. `make microbench` runs them."""
