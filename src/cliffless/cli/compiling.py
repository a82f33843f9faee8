"""What `explain` and `compile` share: the options that change a compiled program."""

import warnings
from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli.options import Precision
from cliffless.measure.inputs.feeds import parse_shape
from cliffless.session.options import SessionOptions, Settings
from cliffless.session.precision import PrecisionWarning

if TYPE_CHECKING:
    from cliffless.codegen.targets import Target

_CPUS = (
    "host; x86-64-v2, -v3 or -v4, alone for Linux or with -windows; a CPU by name, as in x86-64-linux:znver4;"
    " aarch64-linux, alone or with :CPU; aarch64-macos"
)
TargetName = Annotated[str, typer.Option("--target", metavar="TARGET", help=f"{_CPUS}; or a GPU, as in cuda:sm_90.")]
TargetNames = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help=f"{_CPUS}; or a GPU, as in cuda:sm_90. By default host. Repeat it for one .cliff file for several CPUs.",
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


def for_cpu(text: str, chosen: Settings, *, bfloat16: bool) -> tuple["Target", Settings]:
    """The CPU to compile for, and the settings with the precision that it can have."""
    from cliffless.cpu.targets import find_target

    target = find_target(text, bfloat16=bfloat16)
    if bfloat16 and not target.has_bfloat16:
        warnings.warn(PrecisionWarning(f"the target {text} lacks its instructions"), stacklevel=2)
    return target, chosen._replace(precision="bfloat16" if bfloat16 and target.has_bfloat16 else "float32")


def for_target(text: str, precision: Precision | None, chosen: Settings) -> tuple["Target", Settings]:
    """The CPU to compile for, and the settings with the target's GPU, if it has one."""
    on_gpu = text.lower().partition(":")[0] == "cuda"
    Precision.require_suited(precision, on_gpu=on_gpu, gpu_option="one, as in --target cuda:sm_90")
    if not on_gpu:
        return for_cpu(text, chosen, bfloat16=precision == Precision.BFLOAT16)
    from cliffless.cuda.targets import parse_target

    architecture, host = parse_target(text)
    stored, use_tf32 = Precision.as_options(precision)
    return host, chosen._replace(gpu=architecture.name, precision=stored, use_tf32=use_tf32)
