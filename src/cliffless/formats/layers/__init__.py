"""Compositions of primitives that every format shares. Each function takes the builder first."""
