"""Starts an engine in fresh, pinned processes, and takes timings from them."""
