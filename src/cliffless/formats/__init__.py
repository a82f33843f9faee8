"""Model files into graphs. Internal."""
