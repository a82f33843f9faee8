"""`cliffless cache`."""

import typer

from cliffless.cli.printing import byte_count, counted, say
from cliffless.runtime.cache import Cache

app = typer.Typer(no_args_is_help=True, help="Look at or empty the cache of compiled models.")


def _contents(cache: Cache) -> str:
    entries = cache.entries()
    count = sum(entry.is_program for entry in entries)
    return f"{counted(count, 'compiled model')}, {byte_count(sum(entry.size for entry in entries))}"


@app.command()
def info() -> None:
    """Print the cache's folder, its size and its limit."""
    cache = Cache()
    problem = cache.problem()
    say(f"folder  {cache.folder}")
    say(f"holds   {_contents(cache)}")
    say(f"limit   {byte_count(cache.limit)}")
    say(f"state   {'off' if not cache.enabled else f'ignored, since {problem}' if problem else 'on'}")


@app.command()
def clear() -> None:
    """Delete every compiled model in the cache. Programs that are running are not affected."""
    cache = Cache()
    contents = _contents(cache)
    cache.clear()
    say(f"deleted {contents}")
