"""Answers whether a model can move from a peer to cliffless: runs both on the same inputs, at several sizes."""

import contextlib
from dataclasses import dataclass, field
from statistics import median

from cliffless.errors import InputError
from cliffless.measure.analysis.agreement import Agreement, check_outputs
from cliffless.measure.analysis.divergence import Divergence, first_divergence
from cliffless.measure.engines import sampling
from cliffless.measure.engines.errors import EngineError, RefusedError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker
from cliffless.measure.inputs.sizes import other_sizes
from cliffless.measure.inputs.specs import Array, Feed, describe_shapes
from cliffless.measure.settings import FinderSettings

_USUAL_SECONDS = 2.0


@dataclass
class Trial:
    """Both engines on one feed."""

    feed: Feed
    outputs: dict[str, Agreement]
    peer_ms: float | None = None
    our_ms: float | None = None

    @property
    def differing(self) -> list[str]:
        return [name for name, agreement in self.outputs.items() if not agreement.agree]


@dataclass
class Check:
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str = ""
    """Why cliffless cannot run what the peer runs."""
    divergence: Divergence | None = None

    @property
    def passed(self) -> bool:
        return not self.failure and not any(trial.differing for trial in self.trials)


def check(peer: Subject, ours: Subject, tolerance: float, settings: FinderSettings) -> Check:
    """An error of the peer's is raised, since it leaves nothing to check against. One of ours is the answer."""
    result = Check()
    with contextlib.ExitStack() as stack:
        settings.progress(f"running {peer.engine.text}")
        their_worker = Worker(peer, settings, False, stack)
        expected = _expected_outputs(their_worker, result.notes)
        ours.specs, ours.feeds = peer.specs, peer.feeds
        try:
            settings.progress("running cliffless")
            our_worker = Worker(ours, settings, False, stack)
            names = their_worker.output_names()
            for feed, wanted in expected:
                our_worker.feed([feed])
                result.trials.append(Trial(feed, _agreements(names, wanted, our_worker.outputs(), tolerance)))
        except EngineError as error:
            result.failure = str(error)
            return result
        if len(expected[0][1]) > len(names) > 0:
            result.notes.append("Each tensor of a sequence counts as an output of its own.")
        elif len(expected[0][1]) < len(names):
            result.notes.append("Outputs that hold neither numbers nor strings are not compared.")
        _add_times(result.trials, their_worker, our_worker, settings)
    if failed := next((trial for trial in result.trials if trial.differing), None):
        try:
            result.divergence = first_divergence(peer, ours, failed.feed, failed.differing, tolerance, settings)
        except EngineError as error:
            result.notes.append(f"No node is named, because {error}")
    return result


def _expected_outputs(worker: Worker, notes: list[str]) -> list[tuple[Feed, list[Array]]]:
    """The feeds that the peer accepts, with its outputs. It must accept all that the user asked for."""
    peer = worker.subject
    if "stand_in" in worker.ask("describe").get("location", ""):
        raise InputError("here onnxruntime is cliffless too; run this outside `cliffless exec`")
    worker.first_pass()
    asked_for = len(peer.settle_feeds())
    expected = []
    for index, feed in enumerate([*peer.settle_feeds(), *_further_feeds(peer)]):
        worker.feed([feed])
        try:
            expected.append((feed, worker.outputs()))
        except RefusedError:
            if index < asked_for:
                raise
            notes.append(f"{describe_shapes(worker.shapes[0])} is left out, since {peer.engine.text} refuses it.")
    if not expected[0][1]:
        raise InputError(
            f"{peer.engine.text} returns no numbers or strings for {peer.model}, so there is nothing to compare"
        )
    return expected


def _further_feeds(peer: Subject) -> list[Feed]:
    """Unless the user chose the sizes: the smallest and the largest of those near the usual one."""
    if peer.shapes or peer.axes or peer.inputs:
        return []
    usual = peer.settle_feeds()[0]
    others = sorted(other_sizes(peer.specs or [], usual), key=_elements)
    others = [feed for feed in others if _elements(feed) != _elements(usual)]
    return others[:1] + others[1:][-1:]


def _elements(feed: Feed) -> int:
    return sum(array.size for array in feed.values())


def _agreements(names: list[str], wanted: list[Array], got: list[Array], tolerance: float) -> dict[str, Agreement]:
    if len(wanted) != len(got):
        return {"all outputs": Agreement(False, f"differ: cliffless gives {len(got)} arrays for {len(wanted)}")}
    if len(set(names)) != len(wanted):
        names = [f"output {index}" for index in range(len(wanted))]
    return {name: check_outputs([old], [new], [name], tolerance) for name, old, new in zip(names, wanted, got)}


def _add_times(trials: list[Trial], theirs: Worker, ours: Worker, settings: FinderSettings) -> None:
    settings.progress("timing both")
    for worker in theirs, ours:
        worker.feed([trial.feed for trial in trials])
        worker.first_pass()
    sampling.take_turns([theirs, ours], settings.seconds(_USUAL_SECONDS), settings.runs)
    for index, trial in enumerate(trials):
        trial.peer_ms = median(times[index] for times in theirs.samples.passes)
        trial.our_ms = median(times[index] for times in ours.samples.passes)
