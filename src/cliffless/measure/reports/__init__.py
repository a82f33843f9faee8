"""Writes results as JSON, tables, a page or a reproducer, and reads saved ones."""
