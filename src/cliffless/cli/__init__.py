"""The `cliffless` command. Each subcommand has a file, and keeps its heavy imports inside its function."""

import io
import sys
import traceback
import warnings
from typing import Annotated

from cliffless.errors import CliffError, needs_package

try:
    import typer
except ModuleNotFoundError as error:
    sys.exit(f"error: {needs_package('the command line', error)}")

from cliffless.cli import bench, bisect, cache, check, compare, compile, execute, explain, profile, run
from cliffless.cli.printing import say
from cliffless.escaping import printable_lines
from cliffless.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"cliffless {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run neural networks without performance cliffs, and find the cliffs of any runtime."""


app.command()(run.run)
app.command()(explain.explain)
app.command("compile")(compile.compile_ahead)
app.command("exec", context_settings={"allow_interspersed_args": False})(execute.execute)
app.command()(check.check)
app.add_typer(cache.app, name="cache")
app.command()(bench.bench)
app.command()(profile.profile)
app.command()(compare.compare)
app.command()(bisect.bisect)


def main() -> None:
    """Run the command line. Every error exits with 2, since 1 means "slower" or "over the limit"."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    warnings.formatwarning = lambda message, *_, **__: printable_lines(f"warning: {message}\n")
    try:
        app(prog_name="cliffless")
    except (CliffError, OSError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(printable_lines(f"error: {reason}"), file=sys.stderr)
        sys.exit(2)
    except Exception:
        print(printable_lines(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(2)
