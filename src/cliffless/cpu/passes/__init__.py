"""The rewrites that suit the CPU's kernels, and the order of all its passes."""
