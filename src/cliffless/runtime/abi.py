"""What the runtime and generated code agree on. Stored programs depend on it: add to it, but never change it."""

ABI_VERSION = 1

# A call's context is an array of int64 registers. These come first; a program's sizes and pointers follow.
POSITION = 0  # the next instruction, as a count of int32 words
REGISTERS = 1  # the address of this array
CODE = 2
INSTRUCTIONS = 3
WEIGHTS = 4
THREADS = 5
POOL = 6
TRACE = 7  # 0, or where to append (step, start, end) by the clock of `time.perf_counter_ns`
TRACE_END = 8
HOST_WEIGHTS = 9  # where the CPU finds the weights, if WEIGHTS is on another device
DEVICE = 10  # the address of what the launcher knows of that device
STOP = 11  # 0, or the address of an int64 that another thread sets to pause the call after its current step
FIXED_REGISTERS = 16

# `cliffless_run(registers)` returns one of these, or the index of an event. Calling it again resumes.
DONE = -1
PAUSED = -2  # so that Ctrl-C works in a long loop, or because the trace is full, or as STOP asks
OVERFLOW = -3

# A pool is zeroed int64 words: a header, then a record for each worker. `cliffless_worker(record)` never returns.
POOL_WORKERS = 0
POOL_RECORD_WORDS = 1
POOL_HEADER_WORDS = 16
RECORD_POOL = 0  # the pool's address
MOST_THREADS = 256


def record_words(workers: int) -> int:
    return 16 * (workers + 5)
