"""Folds rows that differ only in the numbers of their names, as a decoder's sixty caches do."""

import re
from collections.abc import Hashable, Sequence

_FEWEST_FOLDED = 4
_MOST_LISTED = 12
_NUMBER = re.compile(r"([0-9]{1,9})")


def fold(rows: Sequence[tuple[str, Hashable]]) -> list[tuple[str, list[int]]]:
    """Group (name, facts) rows. Return a name for each group, such as `past.{0..29}.key`, and its rows' indexes."""
    alike: dict[Hashable, list[int]] = {}
    for index, (name, facts) in enumerate(rows):
        words = tuple(_NUMBER.split(name)[::2])
        alike.setdefault((words, facts), []).append(index)
    groups = []
    for indexes in alike.values():
        groups += [indexes] if len(indexes) >= _FEWEST_FOLDED else [[index] for index in indexes]
    return [(common_name([rows[index][0] for index in group]), group) for group in sorted(groups)]


def folded_list(rows: Sequence[tuple[str, str]], separator: str = ", ") -> str:
    """Join (name, text) rows into a line that stays short, however many there are."""
    groups = fold(rows)
    shown = separator.join(name + rows[indexes[0]][1] for name, indexes in groups[:_MOST_LISTED])
    left_out = sum(len(indexes) for _, indexes in groups[_MOST_LISTED:])
    return f"{shown} and {left_out} more" if left_out else shown


def common_name(names: Sequence[str]) -> str:
    """Return one name for several that differ only in their numbers."""
    parts = zip(*(_NUMBER.split(name) for name in names))
    return "".join(_part(list(dict.fromkeys(texts))) for texts in parts)


def _part(texts: list[str]) -> str:
    if len(texts) == 1:
        return texts[0]
    numbers = sorted(set(map(int, texts)))
    first, last = numbers[0], numbers[-1]
    if len(numbers) == last - first + 1:
        return f"{{{first}..{last}}}"
    if len(numbers) <= _FEWEST_FOLDED:
        return f"{{{','.join(map(str, numbers))}}}"
    return f"{{{first},{numbers[1]},...,{last}}}"
