"""The back end for NVIDIA GPUs: Triton kernels, compiled beforehand, that the native driver launches."""
