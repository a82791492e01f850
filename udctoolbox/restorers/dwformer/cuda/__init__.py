"""DWFormer's layers as Triton kernels."""
