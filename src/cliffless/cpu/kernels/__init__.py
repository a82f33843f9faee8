"""One generator per algorithm, with its weight packing and its cost. Internal."""
