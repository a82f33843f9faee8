"""Saves the small launches around a mean or a gather, each of which costs about as much as a small layer."""

from __future__ import annotations

from cliffless.cpu.passes.epilogues import fuse_where
from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node


def _has_gpu_kernel(head: Node, _: Node) -> bool:
    """The CPU's kernels for these take no epilogue, so none may be left to it."""
    match head.primitive:
        case p.Reduce(operation):
            return operation != "prod"
        case p.SizeTensor():
            return head.output.count == 1
    return isinstance(head.primitive, p.Gather | p.GatherElements | p.Resample)


def fuse_more_epilogues(graph: Graph) -> Graph:
    return fuse_where(graph, _has_gpu_kernel)
