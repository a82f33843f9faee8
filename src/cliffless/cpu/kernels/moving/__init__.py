"""Routines that copy a box of elements between any two layouts. Every kernel of a program shares them."""
