"""The GPU backend: CuPy RawKernels."""
