import pytest

from cliffless.measure.analysis.blame import blame
from cliffless.measure.records import OUTSIDE, Layer


def layer(nodes, ms, op="Conv", **rest):
    return Layer(nodes or op, op, nodes.split(), ms=ms, **rest)


def test_a_fused_layer_faces_all_its_parts():
    old = [layer("conv relu add", 1, kernel="fused"), layer("pool", 1, "MaxPool")]
    new = [
        layer("conv", 1),
        layer("relu", 3, "Relu", kernel="map"),
        layer("add", 1, "Add"),
        layer("pool", 1, "MaxPool"),
    ]
    worst, other = blame(old, new, "slower")
    assert (worst.op, worst.old_ms, worst.new_ms, worst.share, worst.kernel_changed) == ("Relu", 1, 5, 1, True)
    assert other.op == "MaxPool" and not other.kernel_changed


def test_unmatched_layers_and_time_outside_have_rows_of_their_own():
    old = [layer("conv", 1), layer("gone", 1, "Pad"), layer("", 1, OUTSIDE)]
    new = [layer("conv", 1), layer("", 4, "Reorder"), layer("", 2, OUTSIDE)]
    rows = blame(old, new, "slower")
    assert [(row.match, row.share) for row in rows] == [
        ("new only", 1),
        ("outside", 0.25),
        ("both", 0),
        ("old only", -0.25),
    ]


def test_a_speedup_ranks_the_largest_gain_first():
    rows = blame([layer("a", 1), layer("b", 9, "Elu")], [layer("a", 2), layer("b", 3, "Elu")], "faster")
    assert rows[0].op == "Elu" and rows[0].share == pytest.approx(1.2)


def test_a_presumed_fusion_adopts_a_lone_layer_but_never_chains_matched_ones():
    old = [layer("a", 2, absorbed=["add", "b"]), layer("b", 1)]
    new = [layer("a", 1), layer("add", 1, "Add"), layer("b", 1)]
    assert sorted(row.nodes for row in blame(old, new, "same")) == [["a", "add"], ["b"]]
