import random
import re

import pytest

from cliffless.measure.analysis.size_range import Point, SizeRange, add_times, find_jumps
from cliffless.measure.inputs.axis_options import parse_axis
from cliffless.measure.records import Samples, Side
from cliffless.measure.reports.range_tables import range_notes
from tests.measure.support import ADAPTER, QUICK, cliffless, faulty, write_model

SIZES = parse_axis("n=1..2048").sizes


def steps(jumps):
    return [(jump.from_size, jump.to_size) for jump in jumps]


def jumps_of(time_at):
    return steps(find_jumps([Point(size, size, *[time_at(size)] * 3) for size in SIZES]))


@pytest.mark.parametrize(
    "time_at",
    [lambda n: 5, lambda n: 3 + n, lambda n: n**2, lambda n: 900 + n + n**2 / 20, lambda n: n**3, lambda n: 0],
)
def test_smooth_growth_of_any_kind_has_no_jump(time_at):
    assert jumps_of(time_at) == []


def test_a_step_and_a_slow_size_stand_out_from_quadratic_growth():
    found = jumps_of(lambda n: n**2 * (1.5 if n > 1024 else 1) * (2 if n == 512 else 1))
    assert found == [(448, 512), (512, 576), (1024, 1088)]


def test_a_few_microseconds_are_no_jump():
    assert jumps_of(lambda n: 0.005 if n < 512 else 0.015) == []


def test_times_that_overlap_are_no_jump():
    assert find_jumps([Point(100, 100, 14, 7), Point(101, 101, 19, 13)]) == []
    assert steps(find_jumps([Point(100, 100, 14, 7), Point(101, 101, 19, 15)])) == [(100, 101)]


def measured(passes, waits=()):
    result = SizeRange("n", [Point(size, size) for size in SIZES])
    add_times(result, Side("engine", "model", processes=[Samples(turns=[passes], waits=list(waits))]))
    return result


def test_stalls_make_no_jump():
    draw = random.Random(0)
    for _ in range(50):
        passes = [[size * draw.choice([1, 1, 1.1, 1.15, 4]) for size in SIZES] for _ in range(10)]
        assert measured(passes).jumps == []


def test_a_busy_machine_that_interrupts_every_long_call_makes_no_jump_and_is_pointed_out():
    waits = [[3 * size * (size > 500) for size in SIZES]] * 4
    passes = [[size + waited for size, waited in zip(SIZES, waits[0])]] * 4
    assert steps(measured(passes).jumps) == [(448, 512)]
    assert measured(passes, waits).jumps == []
    assert "Other work had the CPU for 74%" in range_notes([measured(passes, waits)])[0]


def test_bench_points_out_each_engines_jumps_in_the_terminal_and_on_the_page(tmp_path):
    engines = "--engine", faulty("by-height"), "--engine", ADAPTER
    axes = "--axis", "height=8..64:4", "--axis", "width=4"
    result = cliffless("bench", write_model(tmp_path / "m.onnx"), *engines, *axes, *QUICK, "--html", tmp_path / "page")
    uneven, even = (side["range"] for side in result.report["sides"])
    assert [(jump["from_size"], jump["to_size"]) for jump in uneven["jumps"]] == [(16, 24), (24, 32), (40, 48)]
    assert uneven["points"][0]["ms"] == pytest.approx(5.1)  # without the cost of a change of size
    assert uneven["refused"] == list(range(12, 64, 8)) and len(even["points"]) == 15
    assert "Left out height=12, 20, 28, 36, 44, 52 and 1 more" in result.out and "multiple of 8" in result.out
    assert "has 3 jumps from height=8 to 64" in result.out and "has no jump from" in result.out
    assert result.code == 0 and len(result.out.splitlines()) < 60
    page = (tmp_path / "page").read_text()
    assert "Time against height" in page
    assert re.findall(r'class="jump".*?>(\d+)</text>', page, re.DOTALL) == ["24", "24", "48"] * 2


def test_a_range_that_never_runs_says_why(tmp_path):
    result = cliffless(
        "bench", write_model(tmp_path / "m.onnx"), "--engine", faulty("by-height"), "--axis", "height=1..7"
    )
    assert result.code == 2 and "no size of the range runs" in result.err and "multiple of 8" in result.err


def test_a_command_is_timed_across_two_ranges_that_move_together(tmp_path):
    engine = "--engine", "cmd:echo $(($(echo {shape} | tr , '*')))", "--parse", r"(\d+)"
    axes = "--axis", "height=1..9:4", "--axis", "width=2..18:8"
    [side] = cliffless("bench", write_model(tmp_path / "m.onnx"), *engine, *axes, "--runs", 1).report["sides"]
    assert [(point["extent"], point["ms"]) for point in side["range"]["points"]] == [(2, 6), (50, 150), (162, 486)]
    assert side["range"]["jumps"] == []
