import math
from itertools import pairwise

import pytest

from cliffless.measure.analysis.statistics import Estimate, judge
from cliffless.measure.bisection.search import Evidence, Search


def search(times, parents=None, noisy=()):
    """Search versions 0..n with these times, where None does not build. Return the changes and the probes made."""
    names = [str(index) for index in range(len(times))]
    parents = parents or {name: [before] for before, name in pairwise(names)}
    probes = []

    def probe(baseline, version, threshold, purpose):
        probes.append((baseline, version, purpose))
        old, new = times[int(baseline)], times[int(version)]
        if old is None or new is None:
            return Evidence("skipped")
        width = 5 if int(version) in noisy else 1.001
        estimate = Estimate(new / old, new / old / width, new / old * width)
        return Evidence(judge(estimate, threshold), estimate)

    whole = times[-1] / times[0]
    return Search(parents, probe, "slower" if whole > 1 else "faster", whole, 0.05).changes("0", names[-1]), probes


@pytest.mark.parametrize("after", [2, 0.5])
@pytest.mark.parametrize("culprit", [1, 2, 17, 63, 64])
def test_a_change_is_found_in_logarithmic_steps_and_confirmed(culprit, after):
    [change], probes = search([1] * culprit + [after] * (65 - culprit))
    assert (change.culprit, change.ratio) == (str(culprit), after)
    assert (str(culprit - 1), str(culprit), "confirm") in probes
    assert len(probes) <= math.log2(64) + 2


def test_a_long_run_of_broken_versions_is_stepped_around():
    [change], probes = search([1] * 20 + [None] * 25 + [1] * 10 + [2] * 10)
    assert change.culprit == "55" and len(probes) < 14


def test_skips_and_noise_beside_the_culprit_list_every_candidate():
    for changes, _ in search([1, 1, None, None, 2, 2]), search([1, 1, 1, 2, 2, 2], noisy=(2, 3)):
        assert [(change.culprit, change.candidates) for change in changes] == [(None, ["2", "3", "4"])]


def test_two_steps_are_both_named():
    changes, _ = search([1, 1, 1, 1.5, 1.5, 1.5, 1.5, 3, 3])
    assert [(change.culprit, change.ratio) for change in changes] == [("3", 1.5), ("7", 2)]


def test_drift_is_not_blamed_for_a_large_change():
    [change], _ = search([1, 1.07, 1.07, 1.07, 1.07, 3, 3])
    assert change.culprit == "5"


def test_a_gradual_change_names_no_culprit():
    changes, _ = search([1.02**index for index in range(30)])
    assert changes[0].culprit is None and len(changes[0].candidates) > 10


@pytest.mark.parametrize(("slow", "culprit"), [((4, 5, 6), "4"), ((2, 5, 6), "2"), ((5, 6), "5")])
def test_a_change_is_found_on_either_branch_or_in_the_merge(slow, culprit):
    parents = {"1": ["0"], "2": ["1"], "3": ["0"], "4": ["3"], "5": ["2", "4"], "6": ["5"]}
    [change], _ = search([2 if index in slow else 1 for index in range(7)], parents)
    assert change.culprit == culprit
