"""What `bench` says of a range of sizes."""

import math
from collections.abc import Sequence

from cliffless.measure.analysis.size_range import Jump, SizeRange
from cliffless.measure.records import Side
from cliffless.measure.reports.tables import MISSING, TextTable, counted, left_out, number, percent

_NAMED_SIZES = 6
_BUSY_SHARE = 0.1


def range_tables(sides: Sequence[Side], ranges: Sequence[SizeRange], most: int | None) -> list[TextTable]:
    """Return the times at about `most` sizes, and as many of the largest jumps."""
    jumps = _jumps(sides, ranges, most)
    return [_times(sides, ranges, most), *([jumps] if jumps.rows else [])]


def range_sentence(side: Side, result: SizeRange) -> str:
    sizes = [point.size for point in result.points]
    span = f"from {result.axis}={min(sizes)} to {max(sizes)}"
    if len(sizes) < 2:
        return f"{side.engine} runs only at {result.axis}={sizes[0]}."
    if not result.jumps:
        return f"{side.engine} has no jump {span}."
    worst = max(result.jumps, key=lambda jump: jump.excess)
    change = f"{worst.time_ratio:.2f}x the time of {worst.from_size}, for {worst.work_ratio:.2f}x the work"
    return (
        f"{side.engine} has {counted(len(result.jumps), 'jump')} {span}. The largest: {worst.to_size} takes {change}."
    )


def range_notes(ranges: Sequence[SizeRange]) -> list[str]:
    notes = []
    points = [point for result in ranges for point in result.points]
    whole_ms = sum(point.wall_ms for point in points)
    waited_ms = whole_ms - sum(point.ms for point in points)
    if waited_ms > _BUSY_SHARE * whole_ms:
        share = percent(waited_ms / whole_ms)
        notes.append(f"Other work had the CPU for {share} of the calls' time. The times by size leave that out.")
    for result in ranges:
        if result.refused:
            named = ", ".join(map(str, result.refused[:_NAMED_SIZES]))
            rest = f" and {len(result.refused) - _NAMED_SIZES} more" if len(result.refused) > _NAMED_SIZES else ""
            notes.append(f"Left out {result.axis}={named}{rest}, since {result.refusal}")
    return notes


def _times(sides: Sequence[Side], ranges: Sequence[SizeRange], most: int | None) -> TextTable:
    axis = ranges[0].axis
    times = [{point.size: point.ms for point in result.points} for result in ranges]
    sizes = sorted({size for each in times for size in each})
    shown = sorted({*sizes[:: math.ceil(len(sizes) / most)], sizes[-1]}) if most else sizes
    table = TextTable(f"Median ms by {axis}", [f">{axis}", *(f">{side.engine}" for side in sides)])
    for size in shown:
        cells = [number(each[size]) if size in each else MISSING for each in times]
        table.rows.append([str(size), *cells])
    if len(shown) < len(sizes):
        table.caption = f"{len(shown)} of {len(sizes)} sizes; --html plots all."
    return table


def _jumps(sides: Sequence[Side], ranges: Sequence[SizeRange], most: int | None) -> TextTable:
    table = TextTable("Jumps", ["engine", ranges[0].axis, ">ms before", ">ms after", ">time", ">work"])
    found = [(side, result, jump) for side, result in zip(sides, ranges) for jump in result.jumps]
    found.sort(key=lambda each: -each[2].excess)
    table.rows = [[side.engine, *_jump_cells(result, jump)] for side, result, jump in found[:most]]
    table.caption = left_out(len(found), most) + "Where time falls, it is the smaller size that is slow."
    return table


def _jump_cells(result: SizeRange, jump: Jump) -> list[str]:
    times = {point.size: number(point.ms) for point in result.points}
    ratios = f"{jump.time_ratio:.2f}x", f"{jump.work_ratio:.2f}x"
    return [f"{jump.from_size} to {jump.to_size}", times[jump.from_size], times[jump.to_size], *ratios]
