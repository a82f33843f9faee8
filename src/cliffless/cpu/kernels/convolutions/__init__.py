"""Kernels that move a window over an image."""
