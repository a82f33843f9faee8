"""A neural-network inference engine without performance cliffs."""
