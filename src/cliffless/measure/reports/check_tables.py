"""What `cliffless check` prints."""

from cliffless.measure.analysis.agreement import Agreement
from cliffless.measure.analysis.switching import Check, Trial
from cliffless.measure.inputs.specs import describe_each
from cliffless.measure.reports.tables import TextTable, number

_SHOWN_OUTPUTS = 12


def check_tables(result: Check, peer: str) -> list[TextTable]:
    sizes = _sizes(result.trials)
    caption = "An error is the largest difference, over the largest magnitude of that output."
    errors = TextTable("Errors", ["size", "output", ">error", "remark"], caption=caption)
    times = TextTable("Median milliseconds", ["size", f">{peer}", ">cliffless"])
    for size, trial in zip(sizes, result.trials):
        errors.rows += [[size, *row] for row in _output_rows(trial)]
        if trial.our_ms is not None:
            times.rows.append([size, number(trial.peer_ms), number(trial.our_ms)])
    return [table.without_empty_columns() for table in (errors, times) if table.rows]


def _sizes(trials: list[Trial]) -> list[str]:
    return describe_each([{name: list(array.shape) for name, array in trial.feed.items()} for trial in trials])


def _output_rows(trial: Trial) -> list[list[str]]:
    """Of many outputs, such as a decoder's caches, only the worst get a row each."""
    outputs = list(trial.outputs.items())
    if len(outputs) > _SHOWN_OUTPUTS:
        outputs.sort(key=lambda item: (bool(item[1].agree), -(item[1].difference or 0)))
        next_worst = outputs[_SHOWN_OUTPUTS - 1][1]
        outputs[_SHOWN_OUTPUTS - 1 :] = [(f"worst of {len(outputs) - _SHOWN_OUTPUTS + 1} more", next_worst)]
    return [[name, *_error_and_remark(agreement)] for name, agreement in outputs]


def _error_and_remark(agreement: Agreement) -> list[str]:
    if agreement.difference is None:
        return ["", agreement.detail.removeprefix("differ: ")]
    return [f"{agreement.difference:.1e}", "" if agreement.agree else "past the tolerance"]


def verdict_lines(result: Check, peer: str, tolerance: float) -> list[str]:
    if result.failure:
        return [f"No: {result.failure}"]
    if result.passed:
        return [f"Yes: cliffless gives the results of {peer} on these inputs, within {tolerance:g}."]
    lines = [f"No: the results differ from those of {peer} by more than {tolerance:g}."]
    if found := result.divergence:
        lines.append(f"They part at node {found.node.name!r} ({found.node.op}), where they {found.agreement.detail}.")
    return lines
