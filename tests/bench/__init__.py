"""Benchmarks. Run each as `python -m tests.bench.NAME`. It prints its metrics, and exits with 1 past a limit."""
