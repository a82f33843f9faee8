"""What `explain` and `compile` share: the options that change a compiled program."""

from typing import Annotated

import typer

from cliffless.measure.inputs.feeds import parse_shape
from cliffless.session.options import SessionOptions, Settings

TargetName = Annotated[
    str,
    typer.Option(
        "--target", metavar="TARGET", help="host, x86-64-v2, x86-64-v3, x86-64-v4, aarch64-linux or aarch64-linux:CPU."
    ),
]
Hints = Annotated[
    list[str] | None,
    typer.Option("--shape-hint", metavar="[NAME=]1,3,640,640", help="The shape to tune for. Others still run."),
]
Disabled = Annotated[
    list[str] | None, typer.Option("--disable", metavar="ALGORITHM", help="An algorithm not to use, such as winograd.")
]


def settings(hints: list[str] | None, disabled: list[str] | None) -> Settings:
    options = SessionOptions()
    options.shape_hint = {name or "": shape for name, shape in map(parse_shape, hints or [])}
    options.disabled_algorithms = disabled or []
    return Settings.of(options)
