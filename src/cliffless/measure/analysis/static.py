"""A model's static twin: the same model, with its inputs declared at the sizes that it is fed."""

from dataclasses import replace
from pathlib import Path

from cliffless.errors import InputError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.formats import READABLE
from cliffless.measure.inputs.specs import describe_inputs


def static_twin(subject: Subject, folder: Path) -> Subject:
    """Write the twin of a subject's model into `folder`, and return the subject that runs it."""
    graph = subject.source
    if not graph:
        raise InputError(f"{subject.model}: --static needs {READABLE}")
    if not graph.is_dynamic:
        raise InputError(f"{subject.model} is static already: its inputs are {describe_inputs(graph.inputs)}")
    first, *others = subject.settle_feeds()
    if any(feed[name].shape != array.shape for feed in others for name, array in first.items()):
        raise InputError("a static twin has one size, so give --static one --shape, or one size for each --axis")
    file = folder / f"static{graph.suffix}"
    graph.write_static(first, file)
    return replace(subject, model=f"{subject.model} (static)", file=file, specs=None)
