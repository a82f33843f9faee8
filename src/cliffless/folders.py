"""Where cliffless keeps files between runs. Every package may import this module."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """Return `$CLIFFLESS_CACHE`, or else cliffless's folder in the platform's cache.

    The folder is created for its owner alone, since it holds code that will be run. If it cannot be
    created, the path is still returned, and the caller decides what a failed write means.
    """
    chosen = os.environ.get("CLIFFLESS_CACHE")
    place = os.path.expanduser(chosen or _platform_cache() / "cliffless")
    # A container's user may have no home. The root then stands for it, or a folder called ~ would be made.
    folder = Path(os.path.abspath(place[1:] if place.startswith("~/") else place))
    try:  # noqa: SIM105 (contextlib is slower to import than this whole module)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        pass
    return folder


def _platform_cache() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or "~/AppData/Local")
    if sys.platform == "darwin":
        return Path("~/Library/Caches")
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return Path(chosen if os.path.isabs(chosen) else "~/.cache")
