"""Turns timings into findings: benchmarks, comparisons, profiles and cliffs."""
