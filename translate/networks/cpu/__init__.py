"""The Numba kernels behind the CPU's operators."""
