"""Cuts the guilty layer out of a model, and grows the piece until it shows the change by itself."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cliffless.errors import InputError
from cliffless.measure.analysis.compare import Comparison, compare
from cliffless.measure.analysis.isolation import inner_values
from cliffless.measure.engines.process import EngineError, scratch_folder
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.files import write_arrays
from cliffless.measure.inputs.graph import ModelGraph, seeded_like
from cliffless.measure.reports import handover
from cliffless.measure.settings import Settings

_RADII = (0, 1, 2, 4, 8, 16)


@dataclass
class Attempt:
    nodes: list[str]
    verdict: str
    ratio: float | None = None
    error: str | None = None


@dataclass
class Reproducer:
    """`reproduced` says whether the model in `folder` shows the change. Without a folder, nothing was written."""

    reproduced: bool
    summary: str
    folder: str | None = None
    nodes: list[str] = field(default_factory=list)
    descriptors: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)


def check_options(folder: Path | None, seeded: bool) -> None:
    """Refuse, before anything is measured, a folder whose files a reproducer might overwrite."""
    if seeded and not folder:
        raise InputError("--seeded-weights is an option of --reproducer DIR; give that too")
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--reproducer {folder} is there already and is not an empty folder; name a new one")


def write_reproducer(
    whole: Comparison, subjects: Sequence[Subject], settings: Settings, folder: Path, seeded: bool
) -> Reproducer:
    """Write the smallest piece that shows the verdict of `whole`. If none does, write the smallest that runs."""
    if whole.verdict not in ("slower", "faster"):
        return Reproducer(False, f"No reproducer was written, since the verdict is {whole.verdict}.")
    sources = [subject.source for subject in subjects if subject.source]
    if len(sources) < 2:
        return Reproducer(
            False, "No reproducer was written: it needs an ONNX file, or a TFLite file and ai-edge-litert."
        )
    attempts: list[Attempt] = []
    with contextlib.ExitStack() as stack:
        chosen = None
        for names in _growing(whole, sources):
            place = scratch_folder(stack)
            nodes = [node.name for node in sources[1].nodes if node.name in names]
            title = f"trying a reproducer of {len(nodes)} node{'s' * (len(nodes) > 1)}"
            quiet = replace(settings, progress=lambda text, title=title: settings.progress(f"{title}: {text}"))  # type: ignore[misc]
            try:
                pieces = _cut(subjects, names, quiet, seeded, place)
                result = compare(pieces[0], pieces[1], quiet)
            except EngineError as error:
                attempts.append(Attempt(nodes, "failed", error=str(error)))
                continue
            attempts.append(Attempt(nodes, result.verdict, result.estimate.ratio))
            if not chosen or result.verdict == whole.verdict:
                chosen = nodes, pieces, result, place
            if result.verdict == whole.verdict:
                break
        if not chosen:
            reason = attempts[0].error if attempts else "the model has no node that depends on an input"
            return Reproducer(False, f"No reproducer was written, because {reason}", attempts=attempts)
        nodes, pieces, result, place = chosen
        found = Reproducer(result.verdict == whole.verdict, "", str(folder), nodes, attempts=attempts)
        _hand_over(found, whole, result, pieces, sources[1], settings, seeded, place)
        shutil.copytree(place, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return found


def _growing(whole: Comparison, sources: Sequence[ModelGraph]) -> Iterator[set[str]]:
    """Yield the guilty layer, then ever wider rings around it, then the whole model."""
    known = [{node.name for node in source.nodes} for source in sources]
    everything = known[0] | known[1]
    names = next(
        (everything.intersection(row.nodes) for row in whole.layers if everything.intersection(row.nodes)), set()
    )
    edges = [(node.name, parent.name) for source in sources for node in source.nodes for parent in source.parents(node)]
    tried: set[str] = set()
    for before, radius in zip((0, *_RADII), _RADII):
        for _ in range(radius - before):
            names = names | {name for edge in edges if names.intersection(edge) for name in edge}
        if names not in (tried, everything) and all(names & each for each in known):
            tried = names
            yield names
    if all(known):
        yield everything


def _cut(subjects: Sequence[Subject], names: set[str], settings: Settings, seeded: bool, place: Path) -> list[Subject]:
    """Write each side's piece and inputs. Sides that run one model share them."""
    shared = subjects[0].path == subjects[1].path
    pieces: list[Subject] = []
    for side, subject in zip(handover.SIDES, subjects):
        if shared and pieces:
            pieces.append(replace(pieces[0], engine=subject.engine))
            break
        assert subject.source
        feeds = inner_values(subject, subject.source.border(names)[0], settings)
        if seeded:
            rng = np.random.default_rng(0)
            feeds = [
                {
                    name: seeded_like(x, rng) if x.dtype.kind == "f" or (x.itemsize == 1 and x.dtype.kind != "b") else x
                    for name, x in feed.items()
                }
                for feed in feeds
            ]
        file = place / f"{'model' if shared else side}{subject.source.suffix}"
        subject.source.write_piece(names, feeds, seeded, file)
        inputs = [place / f"{'' if shared else side + '_'}inputs_{index}.npz" for index in range(len(feeds))]
        for feed, each in zip(feeds, inputs):
            write_arrays(each, feed)
        shapes = [",".join(map(str, next(iter(feed.values())).shape)) or "input=" for feed in feeds]
        pieces.append(Subject(subject.engine, file.name, shapes, list(map(str, inputs)), file, feeds))
    return pieces


def _hand_over(
    found: Reproducer,
    whole: Comparison,
    result: Comparison,
    pieces: Sequence[Subject],
    source: ModelGraph,
    settings: Settings,
    seeded: bool,
    place: Path,
) -> None:
    feeds = pieces[1].feeds or []
    described = (source.descriptor(name, feed) for feed in feeds for name in found.nodes)
    found.descriptors = [text for text in described if text]
    if found.descriptors:
        (place / "benchdnn.txt").write_text("".join(f"{text}\n" for text in found.descriptors))
    ops = [source.by_name[name].op for name in found.nodes]
    what = " + ".join(ops) if len(ops) <= 3 else f"a subgraph of {len(ops)} nodes"
    if found.reproduced and 1 < len(ops) == len(source.nodes):
        reason = "No smaller part showed the change" if len(found.attempts) > 1 else "No layer is to blame"
        found.summary = f"{reason}, so {found.folder} holds the whole model: {result.estimate}."
    elif found.reproduced:
        found.summary = f"{found.folder} holds {what}, which shows the change by itself: {result.estimate}."
    else:
        found.summary = (
            f"No subgraph showed the change, of {len(found.attempts)} tried. {found.folder} holds the smallest."
        )
    old, new = (side.engine for side in whole.sides)
    contrast = f"in {new} than in {old}" if old != new else f"as {pieces[1].model} than as {pieces[0].model} in {new}"
    if whole.metric == "memory":
        claim = f"needs {'more' if whole.verdict == 'slower' else 'less'} memory"
    else:
        claim = f"is {whole.verdict}" + " on its first call" * (whole.metric == "first_call")
    headline = (
        f"{what} {claim} {contrast}" if found.reproduced else f"No subgraph showed the change from {old} to {new}"
    )
    facts = [f"The weights and inputs are {'seeded noise' if seeded else 'those of the original model'}."]
    if len(feeds) > 1:
        facts.append(f"A pass feeds the {len(feeds)} input files in the order of their numbers.")
    facts += [f"As a benchdnn problem: `{text}`" for text in found.descriptors]
    commands = handover.write_scripts(pieces, settings, place)
    (place / "README.md").write_text(handover.summary(headline, whole, result, commands, facts, settings), "utf-8")
