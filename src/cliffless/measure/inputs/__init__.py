"""What a measurement runs: the model, its graph, and the arrays that it is fed."""
