"""The thread pool's generated code.

A call leases workers for its duration. For each step it gives every thread a range of chunks, which that
thread claims from the front and others steal from the back. So a thread tends to reread what it wrote, and
a worker that is not running delays nobody, unless it holds a chunk.

A job lives in the record of its first worker, never in the call's memory, so a late worker reads nothing
that was freed. Each range carries the lease's generation, so that such a worker cannot claim from a later call.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from cliffless.codegen import system
from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.runtime import abi

# Words of the pool's header and of a record. What different threads write lies 128 bytes apart.
_GENERATION = 8
_LEASE, _ASLEEP = 1, 2  # a lease is generation << 32 | first worker << 16 | seat, or 0
_KERNEL, _REGISTERS, _ARGUMENTS, _CHUNKS, _CHUNKS_PER_CLAIM, _SEATS = range(16, 22)
_UNFINISHED = 32
_CALLER_ASLEEP = 33
_RANGES, _RANGE_WORDS = 48, 16  # a range is generation << 32 | end << 16 | next
_FIELD = 0xFFFF

NO_CHUNK = -2  # as a kernel's `previous`: it is not the neighbour of any chunk
_YIELD_AFTER_NS = 30_000
_SPIN_IN_CALL_NS = 1_000_000
_SPIN_BETWEEN_CALLS_NS = 100_000


def _record(pool: Pointer, worker: Index) -> Pointer:
    return pool + (pool[abi.POOL_RECORD_WORDS] * worker + abi.POOL_HEADER_WORDS)


def _range(job: Pointer, seat: Index) -> Pointer:
    return job + (seat * _RANGE_WORDS + _RANGES)


@cache
def _work(target: Target) -> Routine:
    """work(job, seat, generation): runs chunks until none is left to claim, and returns how many claims it made."""
    code = Function("work", target, 3)
    job = code.pointer_to(code.parameters[0], np.int64)
    seat, generation = code.parameters[1:]
    claims = Variable(code.index(0))
    previous = Variable(code.index(NO_CHUNK))
    distance = Variable(code.index(0))  # from this seat to the one whose range it looks at
    seats = (job + _SEATS).atomic_load()
    has_range = Variable(code.constant(False, np.bool_))
    with code.forever():
        code.leave_if(distance.value >= seats)
        counter = _range(job, (seat + distance.value) % seats)
        word = counter.atomic_load()
        start, end = word & _FIELD, word >> 16 & _FIELD
        own = distance.value.equals(0)
        for available in code.either((word >> 32).equals(generation) & (start < end)):
            if not available:
                distance.value += 1
                continue
            # Stealing starts only after a claim or a second look, or a new step could be begun at the wrong end.
            settled = own | (claims.value > 0) | _is_empty(_range(job, seat).atomic_load())
            # A thief makes the back half its own range, so that both threads go on through neighbouring chunks.
            # Until it has claimed from that range the caller may yet write it, so it then takes just one.
            claim = own.select(start, has_range.value.select((start + end) >> 1, end - 1))
            left = own.select(word + 1, word - (end - claim << 16))
            with code.when(settled), code.when(counter.compare_and_swap(word, left)):
                has_range.value |= own
                with code.when(~own & has_range.value):
                    _range(job, seat).atomic_store(generation << 32 | end << 16 | claim + 1)
                first = claim * job[_CHUNKS_PER_CLAIM]
                with code.loop(first, (first + job[_CHUNKS_PER_CLAIM]).at_most(job[_CHUNKS])) as chunk:
                    code.call_address(job[_KERNEL], job[_REGISTERS], job[_ARGUMENTS], chunk, previous.value, seat)
                    previous.value = chunk
                claims.value += 1
            distance.value = code.index(0)
    with code.when(claims.value > 0):
        with code.when((job + _UNFINISHED).atomic_update("sub", claims.value).equals(claims.value)):
            system.clear_and_wake(job + _CALLER_ASLEEP)
    code.return_value(claims.value)
    return code.finish()


def _is_empty(word: Register) -> Register:
    return (word & _FIELD) >= (word >> 16 & _FIELD)


@cache
def worker(target: Target) -> Routine:
    code = Function("cliffless_worker", target, 1)
    record = code.pointer_to(code.parameters[0], np.int64)
    pool = code.pointer_to(record[abi.RECORD_POOL], np.int64)
    system.flush_denormals(code)
    busy_at = Variable(system.nanoseconds(code))
    with code.forever():
        lease = (record + _LEASE).atomic_load()
        with code.when(lease > 0):
            claims = code.call_routine(_work(target), _record(pool, lease >> 16 & _FIELD), lease & _FIELD, lease >> 32)
            with code.when(claims > 0):
                busy_at.value = system.nanoseconds(code)
        system.spin_hint(code)
        idle = system.nanoseconds(code) - busy_at.value
        with code.when(idle > _YIELD_AFTER_NS):
            system.yield_cpu(code)
        with code.when(idle > (lease > 0).select(_SPIN_IN_CALL_NS, _SPIN_BETWEEN_CALLS_NS)):
            # A wake-up missed here costs one step's help: the next step sends another.
            (record + _ASLEEP).atomic_update("xchg", 1)
            system.sleep_while_set(record + _ASLEEP)
            busy_at.value = system.nanoseconds(code)
    return code.finish(exact_name=True)


class Team:
    """The caller's side, emitted into the driver. With no free worker, the caller runs every chunk itself."""

    def __init__(self, code: Function, registers: Pointer):
        self._code = code
        self._registers = registers
        self._pool = code.pointer_to(registers[abi.POOL], np.int64)
        self._threads = registers[abi.THREADS]
        self._seats = Variable(code.index(1))
        self._first = Variable(code.index(0))  # of the leased workers, whose record holds the job
        self._generation = Variable(code.index(0))

    def _lease(self) -> None:
        code = self._code
        pool = self._pool
        self._generation.value = (pool + _GENERATION).atomic_update("add", 1) & 0x7FFFFFFF
        with code.loop(0, (pool + abi.POOL_WORKERS).atomic_load()) as index:
            with code.when(self._seats.value < self._threads):
                self._first.value = self._seats.value.equals(1).select(index, self._first.value)
                lease = self._generation.value << 32 | self._first.value << 16 | self._seats.value
                with code.when((_record(pool, index) + _LEASE).compare_and_swap(0, lease)):
                    self._seats.value += 1

    def _members(self, *, release: bool) -> None:
        code = self._code
        with code.loop(self._first.value, (self._pool + abi.POOL_WORKERS).atomic_load()) as index:
            record = _record(self._pool, index)
            lease = (record + _LEASE).atomic_load()
            with code.when((lease > 0) & (lease >> 32).equals(self._generation.value)):
                if release:
                    (record + _LEASE).atomic_store(0)
                else:
                    system.clear_and_wake(record + _ASLEEP)

    def read(self, address: Register) -> Register:
        return self._code.pointer_to(address, np.int64)[0]

    def finish(self) -> None:
        with self._code.when(self._seats.value > 1):
            self._members(release=True)

    def launch(self, kernel: Register, arguments: Pointer, chunks: Register) -> None:
        code = self._code
        registers = self._registers
        with code.when((chunks > 1) & (self._threads > 1) & self._seats.value.equals(1)):
            self._lease()
        for shared in code.either((chunks > 1) & (self._seats.value > 1)):
            if shared:
                self._share(kernel, registers, arguments, chunks)
            else:
                with code.loop(0, chunks) as chunk:
                    code.call_address(kernel, registers, arguments, chunk, (chunk > 0).select(chunk - 1, NO_CHUNK), 0)

    def _share(self, kernel: Register, registers: Pointer, arguments: Pointer, chunks: Register) -> None:
        code = self._code
        seats = self._seats.value
        generation = self._generation.value
        job = _record(self._pool, self._first.value)
        per_claim = (chunks - 1) // _FIELD + 1
        claims = (chunks + per_claim - 1) // per_claim
        job[_KERNEL] = kernel
        job[_REGISTERS] = registers.address
        job[_ARGUMENTS] = arguments.address
        job[_CHUNKS] = chunks
        job[_CHUNKS_PER_CLAIM] = per_claim
        (job + _UNFINISHED).atomic_store(claims)
        with code.loop(0, seats) as turn:
            seat = seats - 1 - turn
            start, end = ((claims * edge + seats - 1) // seats for edge in (seat, seat + 1))
            _range(job, seat).atomic_store(generation << 32 | end << 16 | start)
        # Idle workers watch this word alone. So they neither fight for the lines above while those are written, nor
        # steal from a range because their own is yet to come.
        (job + _SEATS).atomic_store(seats)
        self._members(release=False)
        code.call_routine(_work(code.target), job, 0, generation)
        began = system.nanoseconds(code)
        with code.forever():
            code.leave_if((job + _UNFINISHED).atomic_load().equals(0))
            system.spin_hint(code)
            with code.when(system.nanoseconds(code) - began > _SPIN_IN_CALL_NS):
                (job + _CALLER_ASLEEP).atomic_update("xchg", 1)
                with code.when((job + _UNFINISHED).atomic_load() > 0):
                    system.sleep_while_set(job + _CALLER_ASLEEP)
        (job + _SEATS).atomic_store(0)
