"""Finds the node at which two engines' results part.

Making every inner value an output would undo the engines' fusions, and with them the very difference that is sought.
So the model is cut after its first nodes, and the cut is moved by bisection.
"""

import bisect
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from cliffless.measure.analysis.agreement import Agreement, check_outputs
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker
from cliffless.measure.inputs.formats import READABLE
from cliffless.measure.inputs.graph import NamedNode
from cliffless.measure.inputs.specs import Feed
from cliffless.measure.settings import FinderSettings


@dataclass
class Divergence:
    """The model agrees when it is cut before this node, and not when it is cut after it."""

    node: NamedNode
    agreement: Agreement


def first_divergence(
    peer: Subject, ours: Subject, feed: Feed, outputs: Sequence[str], tolerance: float, settings: FinderSettings
) -> Divergence:
    """`outputs` are the ones that differ on this feed."""
    graph = peer.source
    if graph is None:
        raise EngineError(f"that needs {READABLE}")
    ends = [name for name in outputs if name in graph.outputs] or graph.outputs
    needed = graph.needed_for(ends, ())
    nodes = [node for node in graph.nodes if node.name in needed]
    with contextlib.ExitStack() as stack:
        workers = [Worker(replace(subject, feeds=[feed]), settings, False, stack) for subject in (peer, ours)]

        @cache
        def agreement_after(last: int) -> Agreement:
            settings.progress(f"comparing the model up to {nodes[last].name}")
            tensors = _crossing(nodes, last, ends)
            file = workers[0].scratch / f"cut{last}{graph.suffix}"
            graph.write_probe(tensors, file)
            for worker in workers:
                worker.load(file)
            return check_outputs(workers[0].outputs(), workers[1].outputs(), tensors, tolerance)

        first = bisect.bisect_left(range(len(nodes)), True, key=lambda last: agreement_after(last).agree is False)
        if first == len(nodes):
            raise EngineError("the outputs agree once the model is cut down to the nodes that they need")
        return Divergence(nodes[first], agreement_after(first))


def _crossing(nodes: Sequence[NamedNode], last: int, ends: Sequence[str]) -> list[str]:
    """The tensors that the nodes up to `last` hand to the rest."""
    wanted = {*ends, *(tensor for node in nodes[last + 1 :] for tensor in node.inputs)}
    return [tensor for node in nodes[: last + 1] for tensor in node.outputs if tensor and tensor in wanted]
