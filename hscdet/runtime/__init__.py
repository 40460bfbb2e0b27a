"""Execution: kernel decorators, SIMD tiles, aligned memory, threads, Dask workers and progress."""
