"""Layout, fusion and clean-up: graph in, graph out. Internal."""
