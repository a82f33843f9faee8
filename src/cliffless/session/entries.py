"""What a model's entry in the cache is filed under, and why a load found none."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from cliffless.runtime import cache as disk
from cliffless.runtime import families
from cliffless.runtime.cpu import runnable_targets
from cliffless.runtime.program import Json
from cliffless.session.options import Settings
from cliffless.session.source import Source

# The parts of an entry's origin, and what it means when one differs from a load's.
_DIFFERENCES = {
    "content": "the model's content",
    "edits": "the initializers or the axes that SessionOptions replaces",
    "extra_outputs": "extra_outputs",
    "shape_hints": "shape_hint",
    "disabled": "disabled_algorithms",
    "subgraph": "the subgraph",
    "overridden": "the inputs that are fed in place of their defaults",
    "precision": "the precision",
    "gpu": "the GPU",
    "use_tf32": "use_tf32",
    "variant": "the values or shapes of the inputs that it takes as known",
    "compiler": "the release or the source of cliffless",
    "libraries": "the versions of llvmlite and onnx",
    "flags": "the CPU's features",
    "tuning": "the CPU's family",
}


class Wanted(NamedTuple):
    """All that decides a program, but for the machine and the model's external data."""

    source: Source
    settings: Settings
    variant: object  # as JSON

    def _parts(self) -> list[object]:
        return [self.source.digest, self.source.edits_digest, self.settings, self.variant]

    def own_key(self) -> str:
        """Of the entry that a session on this machine compiles."""
        return disk.make_key(*self._parts())

    def filled_key(self, target: Json) -> str:
        """Of the entry that `cliffless cache fill` compiles for a target, on any machine."""
        features = sorted(target["features"])
        return disk.portable_key(*self._parts(), target["name"], features)

    def usable_keys(self) -> Iterator[str]:
        """Of the entries that this CPU can run, the best first.

        What a session compiled for a lesser CPU is not among them, or a shared home folder would slow this one down.
        """
        yield self.own_key()
        yield from map(self.filled_key, runnable_targets())

    def origin(self, *, filled: bool = False) -> Json:
        """The key's parts by name, which the entry keeps for `cliffless cache info` and `why_missed`."""
        compiler, libraries, flags = disk.toolchain()
        parts = self.settings._asdict() | {
            "model": os.path.basename(self.source.name),
            "content": self.source.digest,
            "edits": self.source.edits_digest,
            "variant": hashlib.sha256(json.dumps(self.variant, sort_keys=True).encode()).hexdigest(),
            "compiler": compiler,
            "filled": filled,
        }
        if not filled:
            parts |= {"libraries": libraries, "flags": flags, "tuning": families.host_tuning()}
        return dict(json.loads(json.dumps(parts)))  # as it is read back: tuples become lists


def why_missed(wanted: Wanted, cache: disk.Cache) -> str:
    """Compares the load with the nearest entry that has the same content or the same file name."""
    if not cache.enabled:
        return "the cache is off"
    if problem := cache.problem():
        return f"the cache is ignored, since {problem}"
    if not cache.is_readable():
        return f"this user may not read {cache.folder}, or an entry in it. Its owner can allow that with chmod -R a+rX"
    ours = wanted.origin()
    differences = [
        _differences(ours, listing)
        for listing in cache.listings()
        if any(listing.origin.get(part) == ours[part] for part in ("content", "model"))
    ]
    if not differences:
        return f"{cache.folder} has no entry for it that can be read and trusted"
    if nearest := min(differences, key=len):
        return f"the nearest entry differs in {', '.join(nearest)}"
    return "its external data has changed, or its entry is damaged"


def _differences(ours: Json, listing: disk.Listing) -> list[str]:
    theirs = listing.origin
    found = [meaning for part, meaning in _DIFFERENCES.items() if theirs.get(part, ours[part]) != ours[part]]
    runnable = [(target["name"], sorted(target["features"])) for target in runnable_targets()]
    if theirs.get("filled") and (listing.target["name"], sorted(listing.target["features"])) not in runnable:
        found.append(f"its target, {listing.target['name']}, which this machine cannot run")
    return found
