"""Keeps the table in docs/operators.md current. To rewrite it: `python -m tests.formats.onnx.test_operator_table`."""

from pathlib import Path

import onnx

from cliffless.formats.onnx import operators  # noqa: F401
from cliffless.formats.onnx.functions import has_body
from cliffless.formats.onnx.registry import DEFINITIONS

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"
MARKER = "<!-- The rest of this page is generated: python -m tests.formats.onnx.test_operator_table -->\n"


def table():
    schemas = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
    rows = {}
    for key in sorted({*schemas, *DEFINITIONS}):
        if key in DEFINITIONS:
            host = DEFINITIONS[key].host
            how = f"Host step {host}".removesuffix(" always") if host else "Compiled"
        else:
            how = "Compiled from ONNX's function body" if has_body(schemas[key]) else "Not supported"
        rows.setdefault(key[0] or "ai.onnx", {}).setdefault(how, []).append(key[1])
    lines = []
    for domain, groups in rows.items():
        lines += ["", f"### {domain}", "", "| How it runs | Operators |", "|---|---|"]
        lines += [f"| {how} | {', '.join(names)} |" for how, names in sorted(groups.items())]
    return "\n".join(lines) + "\n"


def test_the_documented_table_of_operators_is_current():
    assert PAGE.read_text().partition(MARKER)[2] == table()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARKER)[0] + MARKER + table())
