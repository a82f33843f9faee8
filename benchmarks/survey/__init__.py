"""A survey of single layers at random sizes. Each module beside `cases` and `__main__` declares some families."""
