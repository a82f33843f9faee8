"""The rewrites that only a GPU wants."""
