"""What the runtime and the launcher agree on. Stored programs depend on it: add to it, but never change it."""

from cliffless.runtime.program import Image

# A context's state is int64 words in pinned memory, at the address in the register `abi.DEVICE`.
STATUS = 0  # the `CUresult` of the last call
LAST_CALL = 1  # its position in `NATIVE_CALLS`
REPORT = 2  # set by a kernel that meets a `Fault`: that argument, and in the next word the culprit
REPORT_ADDRESS = 4
STREAM = 5
FUNCTIONS = 6  # the address of the kernels' handles, by number
FIRST_CUBIN = 7  # where the loaded image has `CUBINS_SYMBOL`
COUNTERS = 8  # the address of int32 words on the GPU, which each kernel finds and leaves at zero
START_EVENT = 9
END_EVENT = 10
READ_WORD = 11
NULL = 12
CALLS = 32  # the addresses of `NATIVE_CALLS`
STATE_WORDS = 64

NATIVE_CALLS = (
    "cuLaunchKernelEx",
    "cuStreamSynchronize",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuEventRecord",
    "cuEventElapsedTime",
)
MOST_COUNTERS = 1024
MOST_ARGUMENTS = 500  # a kernel's parameters may take 4 KiB

# The cubins follow the CPU's code in the image. A kernel's symbol covers a header of int64 words, and then its cubin.
CUBINS_SYMBOL = "cliffless_cubins"
HEADER_NUMBER = 0
HEADER_THREADS = 1
HEADER_SHARED_BYTES = 2
HEADER_ARGUMENTS = 3
HEADER_BYTES = 64


def is_cubin(image: Image, symbol: str) -> bool:
    offset, size = image.symbols.get(symbol, (0, 0))
    return size > 0 and offset >= image.symbols[CUBINS_SYMBOL][0]


def cubin_names(image: Image) -> set[str]:
    return {symbol for symbol in image.symbols if is_cubin(image, symbol)}
