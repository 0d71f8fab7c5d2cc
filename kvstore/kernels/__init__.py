"""Vector types and safe threading for Numba kernels. Public, so that programs built on the store can share them."""
