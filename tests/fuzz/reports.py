"""Mutates saved reports, and compares them through to the tables, the JSON and the page."""

import json
import random
import re
import sys
from pathlib import Path

from tests.fuzz import driver
from tests.fuzz.typing_errors import command
from tests.measure.support import STORED

TEXTS = {name: (STORED / f"{name}.json").read_text() for name in ("bench", "profile", "compare", "bisect")}
NUMBERS = [0, 0, -0.0, 1, 1, -1, 2, 0.5, 5e-324, 1e-300, 1e-9, 1e9, 1e29, 1e299, 1.7e308, 2**63, 10**400]
NUMBERS += [float("nan"), float("inf")]
NAMES = ["", " ", "stem", "steady", "(outside any layer)", "Reorder", "kernel", ">", "a\nb", "[/b]", "{{ 1 }}"]
NAMES += ["<script>", '"><img src=x>', "\x1b[2J", "\x00", "\ud800", "\u202e\u6f22", "w" * 3000]
OTHERS = [None, True, [], {}, [[]], [{}], [None], {"": None}]


def places(value, path=()):
    """Yields each list or object within `value` with each of its keys, and the path to it without indexes."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        inner = (*path, key if isinstance(key, str) else 0)
        if key not in ("summary", "cliffs"):  # they follow from the rest, and are not read
            yield inner, value, key
            if isinstance(item, dict | list):
                yield from places(item, inner)


def change_structure(draw, report):
    alike = {}
    for path, holder, key in places(report):
        alike.setdefault(path, []).append((holder, key))
    chosen = draw.choice(list(alike.values()))
    holder, key = draw.choice(chosen)
    value = holder[key]
    match draw.randrange(10):
        case 0:
            del holder[key]
        case 1:
            holder[key] = json.loads(json.dumps(draw.choice(OTHERS + NUMBERS + NAMES)))
        case 2 if isinstance(holder, dict):
            holder[draw.choice(NAMES)] = holder.pop(key)
        case _ if isinstance(value, list):
            holder[key] = draw.choice([[], value[:1], value[1:], value[::-1], value * 2, value[:1] * 30])
        case _ if isinstance(value, dict):
            holder[key] = {name: item for name, item in value.items() if draw.random() < 0.7}
        case _:
            new = draw.choice(NAMES if isinstance(value, str) else NUMBERS)
            for holder, key in draw.choice([chosen, [draw.choice(chosen)]]):  # such as every time, or just one
                holder[key] = new


def mutated(draw, text):
    if draw.random() < 0.15:
        data = bytearray(text.encode(draw.choice(["utf-8", "utf-8", "utf-8", "utf-8-sig", "utf-16"])))
        position = draw.randrange(len(data))
        piece = draw.choice([b"", b"-", b"e9", b"0", b"[" * 5000, b"9" * 5000, draw.randbytes(1)])
        data[position : position + draw.choice([0, 1, 1, 20, len(data)])] = piece
        return data
    report = json.loads(text)
    for _ in range(draw.choice([1, 1, 2, 3])):
        change_structure(draw, report)
    return json.dumps(report).encode()


def not_a_number(text):
    raise AssertionError(f"the JSON holds {text}")


def attempt(number, enter):
    draw = random.Random(number)
    name = draw.choices(list(TEXTS), [15, 15, 1, 1])[0]
    other = TEXTS[draw.choice(["bench", "profile"])]
    Path("a.json").write_bytes(mutated(draw, TEXTS[name]))
    Path("b.json").write_bytes(mutated(draw, other) if draw.random() < 0.2 else other.encode())
    files = draw.choice([("a.json", "b.json"), ("b.json", "a.json")] * 4 + [("a.json", "a.json")])
    metric = draw.choice(["latency", "first-call", "memory"])
    status, text = command("compare", *files, "--metric", metric, "--json", "out.json", "--html", "out.html")
    if status == 2:
        assert re.search(r"[ab]\.json|no figure", text), text
        return "refused"
    report = json.loads(Path("out.json").read_bytes(), parse_constant=not_a_number)
    assert report["verdict"] in text
    page = Path("out.html").read_text("utf-8")
    assert not re.search(r"""<script|<img|[">: ]-?(nan|inf)["<%]|="-\d""", page), "the page is broken"
    return "ran"


if __name__ == "__main__":
    sys.exit(driver.main(attempt))
