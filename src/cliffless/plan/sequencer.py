"""Turns a schedule into the driver's instructions, with the tables of events, steps and weights."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cliffless.graph import sizes
from cliffless.graph.formula import type_name
from cliffless.graph.model import SourceNode
from cliffless.plan import arena
from cliffless.plan.assembler import Assembler
from cliffless.plan.instructions import Operation
from cliffless.plan.schedule import Action, Branch, Check, Choice, HostCall, Read, Repeat, Schedule, steps_of
from cliffless.plan.steps import THREADS, Code, Fault, Hint, Step
from cliffless.plan.trips import steady_sizes
from cliffless.plan.views import Buffer, View
from cliffless.plan.weights import Weights
from cliffless.runtime import abi
from cliffless.runtime.program import Json

Provide = Callable[[int, list[int]], None]  # called at the start of a stage, with the results that it can size


class Block(NamedTuple):
    """The registers of memory that the runtime grows on request."""

    pointer: int
    capacity: int


class _Start(NamedTuple):
    """What becomes known at the start of a stage."""

    checks: list[Check]
    slots: list[arena.Slot]
    results: list[int]


def _where(sources: Sequence[SourceNode]) -> str:
    return f"{sources[0]}: ".replace("{}", "{ }") if sources else ""


class Sequencer(Assembler):
    def __init__(self, alignment: int):
        super().__init__()
        self._alignment = alignment
        self.steps: list[Json] = []
        self.calls: list[tuple[int, Code]] = []  # the word that takes each kernel's offset, once it is linked
        self.conditions: list[sizes.Dim] = []  # whether each of `steps` runs
        self.weights = Weights(alignment)
        self.arenas: list[list[arena.Slot]] = []
        self.addresses: dict[Buffer, int] = {}
        self._recorded: dict[Action, Json] = {}
        self._offsets_of_weights: dict[Buffer, int] = {}  # registers, which `finish` sets
        self.bind(THREADS, abi.THREADS)

    def address(self, view: View) -> int:
        buffer = view.buffer
        offset = view.offset * view.dtype.itemsize
        if buffer.constant is None:
            return self.compute(Operation.ADD, self.addresses[buffer], self.size(offset))
        if buffer not in self._offsets_of_weights:
            self.weights.add(buffer)
            self._offsets_of_weights[buffer] = self.new()
        weights = abi.HOST_WEIGHTS if buffer.on_host else abi.WEIGHTS
        start = self.compute(Operation.ADD, weights, self._offsets_of_weights[buffer])
        return self.compute(Operation.ADD, start, self.size(offset))

    def finish(self) -> None:
        self.emit(Operation.FINISH)
        for buffer, register in self._offsets_of_weights.items():
            self.registers[register] = self.weights.settle(buffer, register)

    def dereference(self, buffer: Buffer, holder: int) -> None:
        """The buffer's address is the word that `holder` points to."""
        self.addresses[buffer] = self.new()
        self.emit(Operation.LOAD, self.addresses[buffer], holder, self.constant(0))

    def _block(self) -> Block:
        return Block(self.new(), self.new(-1))

    def _reserve(self, block: Block, needed: int, **where: bool) -> int:
        """Returns the block's address, in a register that keeps it."""
        fits = self.new()
        self.emit(Operation.LESS, fits, self.compute(Operation.ADD, needed, self.constant(-1)), block.capacity)
        self.event_unless(fits, kind="memory", pointer=block.pointer, capacity=block.capacity, needed=needed, **where)
        return self.copy(block.pointer)

    def _require(self, condition: int, sources: Sequence[SourceNode], message: str, values: Sequence[int]) -> None:
        self.event_unless(condition, kind="failure", message=_where(sources) + message, values=list(values))

    def _check(self, check: Check) -> None:
        requirement = check.requirement
        values = list(map(self.size, requirement.values))
        self._require(self.size(requirement.condition), check.sources, requirement.message, values)

    def run(self, schedule: Schedule, provide: Provide) -> None:
        """Each stage checks its sizes and lays out its memory before any of its steps run."""
        known_in = schedule.stages.known_in
        actions = [action for stage in schedule.actions for action in stage]
        slots = arena.slots_of(actions, self.addresses, self._alignment)
        starts = [_Start([], [], []) for _ in schedule.actions]
        for check in actions:
            if isinstance(check, Check):
                starts[known_in(check.requirement.condition, *check.requirement.values)].checks.append(check)
        for slot in slots:
            starts[known_in(slot.size)].slots.append(slot)
        for index, result in enumerate(schedule.results):
            starts[known_in(*result.shape)].results.append(index)
        for stage, start in enumerate(starts):
            for check in start.checks:
                self._check(check)
            self._lay_out([slot for slot in start.slots if not slot.buffers[0].on_host])
            self._lay_out([slot for slot in start.slots if slot.buffers[0].on_host], on_host=True)
            provide(stage, start.results)
            for action in schedule.actions[stage]:
                self._act(action)
        self._account(actions, slots)

    def _lay_out(self, slots: Sequence[arena.Slot], **where: bool) -> None:
        if not slots:
            return
        stacked = arena.stack(slots)
        self.arenas.append(stacked)
        offsets: dict[arena.Slot, int] = {}
        ends: dict[arena.Slot, int] = {}

        def highest(some: Sequence[arena.Slot]) -> int:
            covered = {lower for slot in some for lower in slot.below}
            tops = [ends[slot] for slot in some if slot not in covered] or [self.constant(0)]
            return functools.reduce(functools.partial(self.compute, Operation.MAXIMUM), tops)

        for slot in stacked:
            offsets[slot] = highest(slot.below)
            ends[slot] = self.compute(Operation.ADD, offsets[slot], self.size(sizes.maximum(slot.size, 0)))
        base = self._reserve(self._block(), highest(stacked), **where)
        for slot in stacked:
            self.addresses.update(dict.fromkeys(slot.buffers, self.compute(Operation.ADD, base, offsets[slot])))

    def _account(self, actions: Sequence[Action], slots: Sequence[arena.Slot]) -> None:
        """Works out each step's arithmetic and live memory, for profiles alone."""
        changes: dict[int, list[sizes.Dim]] = {}
        for slot in slots:
            changes.setdefault(slot.first, []).append(slot.size)
            changes.setdefault(slot.last + 1, []).append(-slot.size)
        with self.only_if(abi.TRACE):
            live = self.constant(0)
            for position, action in enumerate(actions):
                for change in changes.get(position, ()):
                    live = self.compute(Operation.ADD, live, self.size(change))
                for step in steps_of(action):
                    self._recorded[step] |= {"flops": self.size(step.flops), "live_bytes": live}
                if isinstance(action, HostCall):
                    self._recorded[action] |= {"flops": self.constant(0), "live_bytes": live}

    def _act(self, action: Action) -> None:
        match action:
            case Step():
                self._step(action)
            case Choice():
                self._choice(action)
            case Read(symbols, source):
                for index, symbol in enumerate(symbols):
                    self.emit(Operation.READ, self.size(symbol), self.address(source), self.constant(8 * index))
            case HostCall():
                self._host(action)
            case Branch():
                self._branch(action)
            case Repeat():
                self._repeat(action)

    def _record(self, action: Step | HostCall, outputs: Sequence[View], **fields: object) -> int:
        shape = ", ".join(f"{type_name(view.dtype)}[{', '.join(map(str, view.shape))}]" for view in outputs)
        self._recorded[action] = {"nodes": list(map(list, action.sources)), "shape": shape, **fields}
        self.steps.append(self._recorded[action])
        self.conditions.append(action.taken if isinstance(action, Step) else 1)
        return len(self.steps) - 1

    def _choice(self, choice: Choice) -> None:
        self.weights.set_aside(choice)
        first = len(self.steps)
        for taken, steps in itertools.groupby(choice.steps, lambda step: step.taken):
            with self.only_if(self.size(taken)):
                for step in steps:
                    self._step(step)
                    self._recorded[step] |= {"choice": first, "when": [each.when for each in step.conditions]}

    def _step(self, step: Step) -> None:
        faults: list[tuple[Fault, int]] = []
        arguments = []
        for argument in step.arguments:
            if isinstance(argument, Fault):
                faults.append((argument, self.copy(self.constant(1))))
                self.new()  # for the culprit
                arguments.append(self.compute(Operation.ADD, abi.REGISTERS, self.constant(8 * faults[-1][1])))
            elif isinstance(argument, Hint):
                arguments.append(self.address(argument.view))
            else:
                arguments.append(self.address(argument) if isinstance(argument, View) else self.size(argument))
        chunks = self.size(step.launched_chunks)
        fields = {"kernel": step.kernel, "symbol": step.code.name, "reason": step.reason, "slow": step.slow}
        self.emit(Operation.STEP, self._record(step, [step.output], host=False, **fields), chunks, len(arguments))
        self.calls.append((len(self.words), step.code))
        self.words.extend([0, *arguments])
        for fault, sound in faults:
            self._require(sound, step.sources, fault.message, [sound + 1, *map(self.size, fault.values)])

    def _host(self, call: HostCall) -> None:
        def tensor(view: View, pointer: int) -> Json:
            return {"dtype": view.dtype.name, "shape": list(map(self.size, view.shape)), "pointer": pointer}

        host = call.primitive
        reason = "its work is not arithmetic, so NumPy does it"
        self.addresses.update({view.buffer: self.new() for view in call.outputs})
        fields = {"kernel": f"host_{host.function}", "symbol": "", "reason": reason, "slow": True}
        self.event(
            kind="host",
            step=self._record(call, call.outputs, **fields, host=True),
            function=host.function,
            attributes=host.attributes,
            inputs=[tensor(view, self.address(view)) for view in call.inputs],
            outputs=[tensor(view, self.addresses[view.buffer]) for view in call.outputs],
            binds=list(map(self.size, host.binds)),
        )

    def _into_blocks(self, schedule: Schedule, blocks: Sequence[Block]) -> Provide:
        def provide(_: int, indices: list[int]) -> None:
            for index in indices:
                buffer = schedule.results[index].buffer
                self.addresses[buffer] = self._reserve(blocks[index], self.size(buffer.size))

        return provide

    def _bind_shapes(self, holders: Sequence[View], results: Sequence[View], symbols: Sequence[sizes.Dim]) -> None:
        pairs = [pair for a, b in zip(holders, results) for pair in zip(a.shape, b.shape) if pair[0] in symbols]
        values = [self.copy(self.size(value)) for _, value in pairs]  # all are read before any is bound
        for (symbol, _), value in zip(pairs, values):
            self.move(self.size(symbol), value)

    def _branch(self, branch: Branch) -> None:
        blocks = [self._block() for _ in branch.outputs]
        condition = self.size(branch.condition)
        shapes = zip(branch.outputs, *(side.results for side in branch.sides))
        fresh = [dim for out, a, b in shapes for dim, m, n in zip(out.shape, a.shape, b.shape) if not dim == m == n]
        opposite = self.compute(Operation.EQUAL, condition, self.constant(0))
        for side, taken in zip(branch.sides, (condition, opposite)):
            with self.only_if(taken):
                self.run(side, self._into_blocks(side, blocks))
                self._bind_shapes(branch.outputs, side.results, fresh)
        self.addresses.update({view.buffer: block.pointer for view, block in zip(branch.outputs, blocks)})

    def _repeat(self, loop: Repeat) -> None:
        """Carried values alternate between two blocks, and each stacked output grows in one."""
        count = len(loop.carried)
        body = loop.body
        trip = self.size(loop.trip)
        current = [self._block() for _ in loop.carried]
        following = [self._block() for _ in body.results]
        self.run(loop.start, self._into_blocks(loop.start, current))
        self._bind_shapes(loop.carried, loop.start.results, loop.primitive.varying)
        self.addresses.update({view.buffer: block.pointer for view, block in zip(loop.carried, current)})

        def provide(stage: int, indices: list[int]) -> None:
            self._into_blocks(body, following)(stage, [index for index in indices if index < count])
            for index in (index for index in indices if index >= count):
                item = body.results[index]
                self._require_steady(item, loop)
                base = self._reserve(following[index], self.size((loop.trip + 1) * item.buffer.size))
                self.addresses[item.buffer] = self.compute(Operation.ADD, base, self.size(loop.trip * item.buffer.size))

        limit = self.size(loop.most_trips)
        going = self.copy(self.size(loop.condition))
        self.move(trip, self.constant(0))

        def has_next_trip() -> int:
            running = self.new()
            self.emit(Operation.LESS, running, trip, limit)
            self.emit(Operation.MULTIPLY, running, running, going)
            return running

        with self.only_if(has_next_trip()):
            for dim in steady_sizes(loop):
                self.size(dim)
            top = len(self.words)
            with self.only_if(has_next_trip()):
                self.run(body, provide)
                self.move(going, self.size(loop.go_on))
                self._bind_shapes(loop.carried, body.results, loop.primitive.varying)
                for first, second in zip(current, following):
                    self._exchange(first, second)
                self.emit(Operation.ADD, trip, trip, self.constant(1))
                self.emit(Operation.REPEAT, 0, top)
        self.move(self.size(loop.primitive.trips), trip)
        for view, block in zip(loop.outputs, current + following[count:]):
            self.addresses[view.buffer] = block.pointer
        for view, block in zip(loop.outputs[count:], following[count:]):
            self._reserve(block, self.size(view.buffer.size))  # in case the last trip changed an item's size

    def _exchange(self, first: Block, second: Block) -> None:
        for ours, theirs in zip(first, second):
            kept = self.copy(ours)
            self.move(ours, theirs)
            self.move(theirs, kept)

    def _require_steady(self, item: View, loop: Repeat) -> None:
        for size in (self.size(dim) for dim in item.shape if isinstance(dim, sizes.Size)):
            first = self.new()
            self.emit(Operation.MOVE_IF, first, size, self.size(sizes.equal(loop.trip, 0)))
            message = "an output to be stacked changed its size from {} to {} between trips"
            self._require(self.compute(Operation.EQUAL, first, size), loop.sources, message, [first, size])
