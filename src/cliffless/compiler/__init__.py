"""The pipeline from a model to a program, for any back end. Internal."""
