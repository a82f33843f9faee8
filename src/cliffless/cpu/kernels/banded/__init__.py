"""Several layers in one kernel, a band of rows at a time."""
