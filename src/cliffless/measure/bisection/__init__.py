"""Searches releases or commits for the one that brought a change."""
