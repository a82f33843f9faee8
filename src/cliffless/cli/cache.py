"""`cliffless cache`."""

import time
from typing import Annotated

import typer

from cliffless.cli import compiling as flags
from cliffless.cli.options import CpuPrecision, OnCpuPrecision
from cliffless.cli.printing import byte_count, counted, say
from cliffless.errors import InputError
from cliffless.measure.inputs.models import resolve_model
from cliffless.runtime.cache import Cache, Listing
from cliffless.runtime.program import target_label
from cliffless.session import loading
from cliffless.session.source import Source

app = typer.Typer(no_args_is_help=True, help="Look at, fill or empty the cache of compiled models.")


def _contents(cache: Cache) -> str:
    entries = cache.entries()
    count = sum(entry.is_program for entry in entries)
    return f"{counted(count, 'compiled model')}, {byte_count(sum(entry.size for entry in entries))}"


def _row(listing: Listing) -> str:
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(listing.entry.used))
    model = listing.origin.get("model", "a model from an earlier release")
    filled = " (filled)" if listing.origin.get("filled") else ""
    return f"{used}  {byte_count(listing.entry.size):>10}  {target_label(listing.target):<20}  {model}{filled}"


@app.command()
def info() -> None:
    """Print the cache's folder, its size and its limit, and each model in it, the last used first."""
    cache = Cache()
    problem = cache.problem()
    kernels = [entry.size for entry in cache.entries() if entry.is_kernel]
    say(f"folder  {cache.folder}")
    say(f"holds   {_contents(cache)}")
    say(f"kernels {len(kernels)}, which take {byte_count(sum(kernels))} of that")
    say(f"limit   {byte_count(cache.limit)}")
    say(f"state   {'off' if not cache.enabled else f'ignored, since {problem}' if problem else 'on'}")
    if listings := cache.listings():
        say("", *map(_row, listings))


@app.command()
def fill(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Model files.", show_default=False)],
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="TARGET", help="A CPU, as for `compile`; host by default. Repeat it for more."
        ),
    ] = None,
    hints: flags.Hints = None,
    disabled: flags.Disabled = None,
    precision: OnCpuPrecision = CpuPrecision.FLOAT32,
) -> None:
    """Compile models into the cache for these CPUs. A session then takes the best entry that its CPU can run."""
    cache = Cache()
    if not cache.enabled:
        raise InputError("the cache is off; unset CLIFFLESS_NO_CACHE, or raise CLIFFLESS_CACHE_LIMIT above 0")
    if problem := cache.problem():
        raise InputError(f"the cache cannot be filled, since {problem}")
    common = flags.settings(hints, disabled)
    bfloat16 = precision == CpuPrecision.BFLOAT16
    chosen = [flags.for_cpu(name, common, bfloat16=bfloat16) for name in targets or ["host"]]
    sources = [Source.of(resolve_model(model)) for model in models]
    jobs = [(source, target, settings) for source in sources for target, settings in chosen]
    for source, target, settings in jobs:
        loading.fill(source, settings, cache, target)
    for source, target, settings in jobs:  # only now, since a later entry may have evicted an earlier one
        if not loading.is_filled(source, settings, cache, target):
            raise InputError(
                f"the cache did not keep {source.name} for {target.label}."
                f" Check that {cache.folder} can be written, and that CLIFFLESS_CACHE_LIMIT has room for every entry"
            )
        say(f"cached {source.name} for {target.label}")


@app.command()
def clear() -> None:
    """Delete every compiled model in the cache. Programs that are running are not affected."""
    cache = Cache()
    contents = _contents(cache)
    cache.clear()
    say(f"deleted {contents}")
