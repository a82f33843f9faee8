"""Passes along one axis of a tensor, which reductions, softmax and normalisation are made of.

The tensor is seen as (outer, count, inner). A line is the `count` elements at one outer and one inner position, and a
slab is all the lines at one outer position.
"""
