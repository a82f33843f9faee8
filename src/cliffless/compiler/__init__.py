"""From a graph to a `Program`: picks kernels, plans memory, and emits the driver. Internal."""
