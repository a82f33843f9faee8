import math
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from cliffless.measure.analysis.statistics import LOOKS, Estimate, judge, paired, student_t, summarize, unpaired
from cliffless.measure.engines.sampling import balanced_orders


def verdicts(ratio, noise, trials=400, outliers=0.0, threshold=0.05):
    """Count the verdicts of the sequential rule on seeded pairs."""
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(trials):
        logs = math.log(ratio) + rng.normal(0, noise, LOOKS[-1])
        logs += (rng.random(LOOKS[-1]) < outliers) * rng.normal(0, 0.7, LOOKS[-1])
        looks = (judge(paired(logs[:count]), threshold, final=count == LOOKS[-1]) for count in LOOKS)
        counts[next((verdict for verdict in looks if verdict != "inconclusive"), "inconclusive")] += 1
    return counts


@pytest.mark.parametrize(("noise", "outliers"), [(0.01, 0), (0.05, 0), (0.3, 0), (0.02, 0.15)])
def test_equal_sides_raise_at_most_one_alarm_in_forty_at_any_noise(noise, outliers):
    counts = verdicts(1, noise, outliers=outliers)
    assert counts["slower"] <= 10 and counts["faster"] <= 10


@pytest.mark.parametrize(("noise", "outliers"), [(0.01, 0), (0.08, 0), (0.02, 0.15)])
def test_ten_percent_is_found_nine_times_in_ten(noise, outliers):
    assert verdicts(1.1, noise, outliers=outliers)["slower"] >= 360


def test_a_certain_change_below_the_threshold_is_same():
    assert verdicts(1.02, 0.003, 50) == {"same": 50}
    assert verdicts(1.02, 0.003, 50, threshold=0.01) == {"slower": 50}


def test_heavy_noise_is_inconclusive_and_never_same():
    assert verdicts(1, 0.3, 100)["same"] == 0


def test_faster_mirrors_slower():
    assert judge(Estimate(1 / 1.1, 1 / 1.15, 1 / 1.06), 0.05) == "faster"
    assert judge(Estimate(2, None, None), 0.05) == "inconclusive"


@pytest.mark.parametrize("count", [5, 12, 30])
def test_one_look_covers_the_true_ratio_99_times_in_100(count):
    rng = np.random.default_rng(1)
    estimates = [paired(rng.normal(0, 0.1, count)) for _ in range(1500)]
    assert 4 <= sum(not each.low <= 1 <= each.high for each in estimates) <= 30


@pytest.mark.parametrize(("outside", "freedom", "t"), [(0.05, 1, 12.706), (0.01, 4, 4.604), (0.05, 29, 2.045)])
def test_student_t_matches_the_tables(outside, freedom, t):
    assert student_t(outside, freedom) == pytest.approx(t, abs=1e-3)


def test_separate_measurements_get_welchs_interval():
    estimate = unpaired(np.exp([0.0, 0.1, 0.2]), np.exp([1.0, 1.1, 1.2]))
    assert math.log(estimate.ratio) == pytest.approx(1)
    assert math.log(estimate.high) - 1 == pytest.approx(2.776 * math.sqrt(0.02 / 3), rel=1e-3)


def test_a_summary_has_every_figure():
    expected = {"mean": 7, "deviation": 63**0.5, "geometric_mean": 4, "median": 4, "min": 1, "max": 16}
    assert summarize([1, 4, 16]) == pytest.approx(expected | {"p90": 13.6, "p99": 15.76})


def test_each_side_goes_first_equally_often_in_no_fixed_pattern():
    firsts = [order[0] for order in islice(balanced_orders(2, random.Random(0)), 40)]
    assert all(a != b for a, b in zip(firsts[::2], firsts[1::2]))
    assert set(firsts[::2]) == {0, 1}
