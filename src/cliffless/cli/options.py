"""Arguments that several commands share.

`cliffless.measure.inputs` resolves a `Model`, and turns `Shapes`, `Axes` and `Inputs` into arrays.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Precision(StrEnum):
    FLOAT32 = "float32"
    TF32 = "tf32"
    FLOAT16 = "float16"

    @staticmethod
    def as_options(choice: "Precision | None") -> tuple[str, bool]:
        """`SessionOptions.precision`, and the provider's `use_tf32`."""
        return "float16" if choice == Precision.FLOAT16 else "float32", choice != Precision.FLOAT32


GpuPrecision = Annotated[Precision | None, typer.Option(help="What a GPU's products multiply. The default is tf32.")]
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
