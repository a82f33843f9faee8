"""Generators of Triton kernels. Every size is an argument, so layers share kernels and none depends on a shape."""
