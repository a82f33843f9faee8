"""The back end for CPUs: its passes, kernels, targets, thread pool and C library. Internal."""
