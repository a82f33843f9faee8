"""Tables of text, which the terminal, the HTML page and a reproducer's summary all show."""

from dataclasses import dataclass, field

from cliffless.measure.inputs.specs import describe_sizes
from cliffless.measure.records import OUTSIDE, Side

MISSING = "-"
_WORDY_COLUMNS = ("kernel", "remark")


@dataclass
class TextTable:
    """A heading that starts with ">" marks a column of numbers."""

    title: str
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)
    caption: str = ""

    def fitted(self, width: int) -> "TextTable":
        """Where the table is too wide, move its long kernel names and remarks to numbered lines below it."""
        needed = sum(max(map(len, column)) + 2 for column in zip(self.headings, *self.rows))
        wordy = next((index for index, heading in enumerate(self.headings) if heading in _WORDY_COLUMNS), None)
        if needed <= width or wordy is None:
            return self
        texts = dict.fromkeys(row[wordy] for row in self.rows if row[wordy])
        marks = {text: f"[{index}]" for index, text in enumerate(texts, 1)}
        rows = [[*row[:wordy], marks.get(row[wordy], ""), *row[wordy + 1 :]] for row in self.rows]
        footnotes = [f"{mark} {text}" for text, mark in marks.items()]
        return TextTable(self.title, self.headings, rows, "\n".join(filter(None, [*footnotes, self.caption])))

    def without_empty_columns(self) -> "TextTable":
        columns = range(len(self.headings))
        kept = [column for column in columns if any(row[column] not in ("", MISSING) for row in self.rows)]
        headings = [self.headings[column] for column in kept]
        rows = [[row[column] for column in kept] for row in self.rows]
        return TextTable(self.title, headings, rows, self.caption)


def number(value: float | None, sign: str = "") -> str:
    """Show about four significant digits, without an exponent."""
    if value is None:
        return MISSING
    decimals = sum(abs(value) < limit for limit in (10, 100, 1000))
    return f"{value:{sign}.{decimals}f}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{round(value * 100)}%"


def counted(count: int, noun: str) -> str:
    """Return "1 thread" or "2 threads"."""
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def spaced(key: str) -> str:
    """Turn a key of the report, such as first_call, into words."""
    return key.replace("_", " ")


def op_cell(op: str) -> str:
    return "" if op == OUTSIDE else op


def left_out(count: int, most: int | None) -> str:
    """Return the start of a caption for a table that shows only `most` of `count` rows."""
    return f"The top {most} of {count}; --json and --html hold all. " if most and count > most else ""


def label(side: Side) -> str:
    """Name an engine with the version and provider that really ran."""
    version = side.details.get("version", "").partition("-")[0]
    facts = [fact for fact in (version, side.details.get("provider")) if fact and fact not in side.engine]
    return f"{side.engine} ({', '.join(facts)})" if facts else side.engine


def sizes(side: Side) -> str:
    return describe_sizes(side.shapes)


def title(side: Side, threads: int) -> str:
    inputs = f" at {sizes(side)}" if sizes(side) else ""
    return f"{side.model}{inputs}, {counted(threads, 'thread')}"
