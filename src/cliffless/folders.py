"""Where cliffless keeps files between runs. Every package may import this module."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


def cache_folder() -> Path:
    from pathlib import Path  # which would take a sixth of a cached start

    return Path(cache_folder_name())


def cache_folder_name() -> str:
    """Return `$CLIFFLESS_CACHE`, or else cliffless's folder in the platform's cache.

    The folder is created for its owner alone, since it holds code that will be run. If it cannot be
    created, the path is still returned, and the caller decides what a failed write means.
    """
    chosen = os.environ.get("CLIFFLESS_CACHE")
    place = os.path.expanduser(chosen or os.path.join(_platform_cache(), "cliffless"))
    # A container's user may have no home. The root then stands for it, or a folder called ~ would be made.
    folder = os.path.abspath(place[1:] if place.startswith("~/") else place)
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
    return folder


def _platform_cache() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    if sys.platform == "darwin":
        return "~/Library/Caches"
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return chosen if os.path.isabs(chosen) else "~/.cache"
