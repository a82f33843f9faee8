"""Kernels for tensors of any rank: maps, reductions, gathers and the like."""
