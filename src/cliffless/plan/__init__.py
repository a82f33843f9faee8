"""From a graph to steps, memory and the driver's table. It knows no instruction set. Internal."""
