"""Arguments that several commands share.

`cliffless.measure.inputs` resolves a `Model`, and turns `Shapes`, `Axes` and `Inputs` into arrays.
"""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model file, zoo:NAME or conv:DESCRIPTOR.", show_default=False)
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[NAME=]1,3,224,224", help="An input's shape. Repeat it to feed sizes in turn."),
]
Axes = Annotated[
    list[str] | None,
    typer.Option(
        "--axis",
        metavar="NAME=SIZE",
        help="A named axis's size, in all inputs. Repeat it, or give LOW..HIGH[:STEP], to feed sizes in turn.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="[NAME=]FILE", help="An input from a .npy, .npz or .pb file, in place of noise."),
]
JsonFile = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the full report as JSON.")]
