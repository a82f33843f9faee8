"""Winograd's convolution, which trades multiplications for additions."""
