"""Set CLIFFLESS_RANDOM_GRAPHS to a larger number of graphs for a long run."""

import os

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import cliffless
from tests.formats.onnx.random_graphs import Grower
from tests.formats.onnx.support import assert_close, peer_session

COUNT = int(os.environ.get("CLIFFLESS_RANDOM_GRAPHS", "60"))


def differ_by_reshaping_nothing(model, results, expected):
    """The documented difference: a Reshape to a size of 0 that was taken from a shape. Both sides are then empty."""
    has_operators = {"Shape", "Reshape"} <= {node.op_type for node in model.graph.node}
    pairs = zip(results, expected, strict=True)
    return has_operators and all(a.size == b.size == 0 and (a.ndim, a.dtype) == (b.ndim, b.dtype) for a, b in pairs)


def check_graph(random):
    grower = Grower(random)
    model = grower.grow()
    session, peer = cliffless.InferenceSession(model.SerializeToString()), peer_session(model)
    for resized in (False, True, True):
        feeds = grower.feeds(resized)
        try:
            expected = peer.run(None, feeds)
        except Exception:
            assert resized
            continue
        try:
            assert_close(session.run(None, feeds), expected, 1e-3)
        except cliffless.InputError as error:  # ONNX Runtime goes on with nothing where no window fits
            assert resized and "is larger than the image" in str(error)
        except AssertionError:  # either oracle may be wrong, but not both in our way
            results = session.run(None, feeds)
            if not differ_by_reshaping_nothing(model, results, expected):
                assert_close(results, ReferenceEvaluator(model).run(None, feeds), 1e-3)


@seed(7)
@settings(
    max_examples=COUNT, deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
@given(st.randoms(use_true_random=True))
def test_random_graphs_agree_with_an_oracle_at_several_sizes(random):
    check_graph(random)
