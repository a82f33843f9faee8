"""Matrix products: the microkernel, and the kernels that are little more than it."""
