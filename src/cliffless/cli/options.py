"""Arguments that several commands share.

`cliffless.measure.inputs` resolves a `Model`, and turns `Shapes`, `Axes` and `Inputs` into arrays.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cliffless.errors import InputError


class Precision(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    TF32 = "tf32"
    FLOAT16 = "float16"

    @staticmethod
    def as_options(choice: "Precision | None") -> tuple[str, bool]:
        """`SessionOptions.precision`, and the provider's `use_tf32`."""
        stored = choice.value if choice in (Precision.BFLOAT16, Precision.FLOAT16) else "float32"
        return stored, choice != Precision.FLOAT32

    @staticmethod
    def require_suited(choice: "Precision | None", *, on_gpu: bool, gpu_option: str) -> None:
        if on_gpu and choice == Precision.BFLOAT16:
            raise InputError("--precision bfloat16 applies to a CPU; a GPU takes tf32, float32 or float16")
        if not on_gpu and choice in (Precision.TF32, Precision.FLOAT16):
            raise InputError(f"--precision {choice} applies to a GPU; give {gpu_option}, or take bfloat16 on a CPU")


class CpuPrecision(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"


AnyPrecision = Annotated[
    Precision | None,
    typer.Option(help="What layers multiply: float32 or bfloat16 on a CPU, and tf32, float32 or float16 on a GPU."),
]
OnCpuPrecision = Annotated[CpuPrecision, typer.Option(help="What the layers of cliffless multiply.")]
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
