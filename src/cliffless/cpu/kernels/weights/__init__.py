"""The formats in which a product holds its weights."""
