"""Softmax and layer normalisation: a few passes over each line while it is in cache."""

from __future__ import annotations

from functools import partial

from cliffless.codegen.mathematics import exp, library, log1p
from cliffless.cpu.kernels.chunks import even_chunks
from cliffless.cpu.kernels.epilogue import Epilogue
from cliffless.cpu.kernels.lines.choice import cycles, walk
from cliffless.cpu.kernels.lines.job import Job, Lines, Recipe, around
from cliffless.cpu.kernels.lines.walkers import Row
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.plan.views import View

_SOFTMAX_WORK = 16
_NORMALIZE_WORK = 6


def _softmax(lines: Lines) -> None:
    peak = lines.fold("fmax")  # a NaN reaches every result through the sum
    scale = 1 / lines.fold("sum", lambda x: exp(x - peak), keep=True)
    lines.write(lambda power: power * scale)


def _log_softmax(lines: Lines) -> None:
    peak = lines.fold("fmax")
    # The sum leaves out one term of 1, against which the small ones would be rounded away.
    ties = lines.fold("sum", lambda x: x.equals(peak).select(x.like(1), 0)) - 1
    rest = lines.fold("sum", lambda x: (x - peak >= 0).select(0, exp(x - peak))) + ties
    logarithm = log1p(rest) if rest.dtype == FLOAT32 else library("log1p", rest)
    lines.write(lambda x: x - peak - logarithm)


def _normalize(primitive: p.Normalize, lines: Lines) -> None:
    count = lines.count()
    mean = lines.fold("sum") / count if primitive.centered else count.like(0)
    variance = lines.fold("sum", lambda x: (x - mean) * (x - mean)) / count
    scale = 1 / (variance + primitive.epsilon).intrinsic("sqrt")
    lines.write(lambda x: (x - mean) * scale)


@algorithm("softmax", p.Softmax, partial(cycles, work=_SOFTMAX_WORK))
def softmax(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Softmax)
    name, recipe = ("log", _log_softmax) if task.primitive.logarithmic else ("", _softmax)
    _along(task, task.primitive.axis, name, recipe, _SOFTMAX_WORK)


@algorithm("normalize", p.Normalize, partial(cycles, work=_NORMALIZE_WORK))
def normalize(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Normalize)
    _along(task, task.primitive.axis, "", partial(_normalize, task.primitive), _NORMALIZE_WORK)


def _along(task: CpuTask, axis: int, name: str, recipe: Recipe, work: int) -> None:
    """Ordinary rows go through the epilogue as they are written. After any other layout it is a map."""
    (source,) = task.inputs
    dtype = source.dtype
    is_last = axis == len(source.shape) - 1
    shape = around(source, axis, axis)
    lines = task.reshape(task.rows(source) if is_last else task.dense(source), shape)
    is_final = task.output.is_dense and task.epilogue is formula.operand(0, dtype)
    result = task.output if is_final else View.new(source.shape, dtype)
    job = Job(name, recipe, lines, task.reshape(result, shape), dtype, work)

    def finish(side: CpuTask) -> None:
        if not is_final:
            side.perform(p.Map(task.epilogue), [result, *task.operands], task.output)

    walk(task, job, by_rows=partial(_rows_with_epilogue, job=job) if is_last else None, finish=finish)


def _rows_with_epilogue(task: CpuTask, job: Job) -> None:
    source = job.source
    rows, columns, _ = source.shape
    together, chunks = even_chunks(rows, columns * job.work // task.lanes + 60)
    kernel = task.kernel(*filter(None, [job.name]))
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)
    kept = kernel.scratch(columns, job.dtype)
    with kernel.loop(*kernel.span(kernel.chunk, together, rows)) as row:
        elements = kernel.pointer(source) + row * kernel.size(source.strides[0])
        job.recipe(Row(kernel, job, elements, kept, 0, kernel.size(columns), epilogue.at(row, 0)))
    reason = "all the passes over each row while it is in cache"
    task.add(kernel, chunks, reason, flops=source.count * job.work, in_place=[source, *task.operands])
