"""DWFormer's layers as Numba kernels."""
