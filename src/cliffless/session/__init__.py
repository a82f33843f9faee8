"""The public API. It imports the formats and the compiler only when the cache has no program for a model."""
