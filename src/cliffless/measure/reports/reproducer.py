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
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.files import scratch_folder, write_arrays
from cliffless.measure.inputs.formats import READABLE
from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.inputs.seeding import seeded_feed
from cliffless.measure.inputs.specs import Feed
from cliffless.measure.reports.bug_report import bug_report
from cliffless.measure.reports.scripts import write_scripts
from cliffless.measure.reports.tables import counted
from cliffless.measure.settings import FinderSettings

_RADII = (0, 1, 2, 4, 8, 16)  # how far from the guilty layer each piece reaches, in nodes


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


@dataclass
class _Piece:
    """Some nodes that were written into `folder` as a model, and how the two sides compare on it."""

    nodes: list[str]
    folder: Path
    subjects: list[Subject]
    comparison: Comparison


def check_options(folder: Path | None, seeded: bool) -> None:
    """Refuse, before anything is measured, a folder whose files a reproducer might overwrite."""
    if seeded and not folder:
        raise InputError("--seeded-weights is an option of --reproducer DIR; give that too")
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--reproducer {folder} is there already and is not an empty folder; name a new one")


def write_reproducer(
    whole: Comparison, subjects: Sequence[Subject], settings: FinderSettings, folder: Path, seeded: bool
) -> Reproducer:
    """Write the smallest piece that shows the verdict of `whole`. If none does, write the smallest that runs."""
    if whole.verdict not in ("slower", "faster"):
        return Reproducer(False, f"No reproducer was written, since the verdict is {whole.verdict}.")
    graphs = [subject.source for subject in subjects if subject.source]
    if len(graphs) < 2:
        reason = f"it needs {READABLE}"
        return Reproducer(False, f"No reproducer was written: {reason}.")
    _, graph = graphs
    attempts = []
    chosen = None
    with contextlib.ExitStack() as stack:
        for names in _growing(whole, graphs):
            nodes = [node.name for node in graph.nodes if node.name in names]
            titled = settings.titled(f"trying a reproducer of {counted(len(nodes), 'node')}")
            scratch = scratch_folder(stack)
            try:
                old, new = _cut(subjects, names, titled, seeded, scratch)
                piece = _Piece(nodes, scratch, [old, new], compare(old, new, titled))
            except EngineError as error:
                attempts.append(Attempt(nodes, "failed", error=str(error)))
                continue
            attempts.append(Attempt(nodes, piece.comparison.verdict, piece.comparison.estimate.ratio))
            if piece.comparison.verdict == whole.verdict:
                chosen = piece
                break
            chosen = chosen or piece
        if not chosen:
            cause = attempts[0].error if attempts else "the model has no node that depends on an input"
            return Reproducer(False, f"No reproducer was written, because {cause}", attempts=attempts)
        descriptors = _descriptors(chosen, graph)
        _write_instructions(chosen, whole, graph, descriptors, settings, seeded)
        shutil.copytree(chosen.folder, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    reproduced = chosen.comparison.verdict == whole.verdict
    summary = _summary(chosen, reproduced, graph, len(attempts), folder)
    return Reproducer(reproduced, summary, str(folder), chosen.nodes, descriptors, attempts)


def _growing(whole: Comparison, graphs: Sequence[ModelGraph]) -> Iterator[set[str]]:
    """Yield the names of the guilty layer's nodes, then of ever wider rings around it, then of the whole model."""
    known = [{node.name for node in graph.nodes} for graph in graphs]
    everything = known[0] | known[1]
    edges = [(node.name, parent.name) for graph in graphs for node in graph.nodes for parent in graph.parents(node)]
    blamed = (everything.intersection(row.nodes) for row in whole.layers)
    names: set[str] = next(filter(None, blamed), set())
    tried: set[str] = set()
    for radius in range(max(_RADII) + 1):
        is_new = names not in (tried, everything)
        is_on_both_sides = all(names & each for each in known)
        if radius in _RADII and is_new and is_on_both_sides:
            tried = names
            yield names
        names = names | {name for edge in edges if names.intersection(edge) for name in edge}
    if all(known):
        yield everything


def _cut(
    subjects: Sequence[Subject], names: set[str], settings: FinderSettings, seeded: bool, folder: Path
) -> tuple[Subject, Subject]:
    """Write each side's piece and inputs. Sides that run one model share them."""

    def cut_side(subject: Subject, stem: str, prefix: str) -> Subject:
        graph = subject.source
        assert graph
        entering, _ = graph.border(names)
        feeds = inner_values(subject, entering, settings)
        if seeded:
            rng = np.random.default_rng(0)
            feeds = [seeded_feed(feed, rng) for feed in feeds]
        file = folder / f"{stem}{graph.suffix}"
        graph.write_piece(names, feeds, seeded, file)
        inputs = [folder / f"{prefix}inputs_{index}.npz" for index in range(len(feeds))]
        for input_file, feed in zip(inputs, feeds):
            write_arrays(input_file, feed)
        shapes = [_shape_option(feed) for feed in feeds]
        return Subject(subject.engine, file.name, shapes, list(map(str, inputs)), file, feeds)

    old, new = subjects
    if old.path != new.path:
        return cut_side(old, "old", "old_"), cut_side(new, "new", "new_")
    shared = cut_side(old, "model", "")
    return shared, replace(shared, engine=new.engine)


def _shape_option(feed: Feed) -> str:
    """Return the `--shape` of a feed's first input, which is what a `cmd:` engine is told."""
    first = next(iter(feed.values()))
    return ",".join(map(str, first.shape)) or "input="


def _descriptors(piece: _Piece, graph: ModelGraph) -> list[str]:
    feeds = piece.subjects[1].feeds or []
    described = (graph.descriptor(name, feed) for feed in feeds for name in piece.nodes)
    return [text for text in described if text]


def _write_instructions(
    piece: _Piece,
    whole: Comparison,
    graph: ModelGraph,
    descriptors: Sequence[str],
    settings: FinderSettings,
    seeded: bool,
) -> None:
    """Add the files that people read and run to the piece's folder."""
    if descriptors:
        (piece.folder / "benchdnn.txt").write_text("".join(f"{text}\n" for text in descriptors))
    facts = [f"The weights and inputs are {'seeded noise' if seeded else 'those of the original model'}."]
    sizes = len(piece.subjects[1].inputs)
    if sizes > 1:
        facts.append(f"A pass feeds the {sizes} input files in the order of their numbers.")
    facts += [f"As a benchdnn problem: `{text}`" for text in descriptors]
    commands = write_scripts(piece.subjects, settings, piece.folder)
    text = bug_report(_headline(piece, whole, graph), whole, piece.comparison, commands, facts, settings)
    (piece.folder / "README.md").write_text(text, "utf-8")


def _headline(piece: _Piece, whole: Comparison, graph: ModelGraph) -> str:
    old, new = (side.engine for side in whole.sides)
    if piece.comparison.verdict != whole.verdict:
        return f"No subgraph showed the change from {old} to {new}"
    if whole.metric == "memory":
        claim = "needs more memory" if whole.verdict == "slower" else "needs less memory"
    elif whole.metric == "first_call":
        claim = f"is {whole.verdict} on its first call"
    else:
        claim = f"is {whole.verdict}"
    old_model, new_model = (subject.model for subject in piece.subjects)
    contrast = f"in {new} than in {old}" if old != new else f"as {new_model} than as {old_model} in {new}"
    return f"{_contents(piece, graph)} {claim} {contrast}"


def _summary(piece: _Piece, reproduced: bool, graph: ModelGraph, attempts: int, folder: Path) -> str:
    estimate = piece.comparison.estimate
    if not reproduced:
        return f"No subgraph showed the change, of {attempts} tried. {folder} holds the smallest."
    if 1 < len(piece.nodes) == len(graph.nodes):
        reason = "No smaller part showed the change" if attempts > 1 else "No layer is to blame"
        return f"{reason}, so {folder} holds the whole model: {estimate}."
    return f"{folder} holds {_contents(piece, graph)}, which shows the change by itself: {estimate}."


def _contents(piece: _Piece, graph: ModelGraph) -> str:
    ops = [graph.by_name[name].op for name in piece.nodes]
    return " + ".join(ops) if len(ops) <= 3 else f"a subgraph of {len(ops)} nodes"
