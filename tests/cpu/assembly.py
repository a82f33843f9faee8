"""Finds the inner loops of LLVM's assembly, and the vectors that they spill."""

import re

MULTIPLIES = re.compile(r"\b(fmla|[su]dot|bfdot|vdpbf16ps|vfn?madd\d+ps|vpdpbusd|vpmaddwd)\b")
_SPILL = re.compile(r"\b(ld|st)(r|p|ur)\s+q\d+,.*\[sp\b|%[xyz]mm\d+.*\(%rsp\)|\(%rsp\).*%[xyz]mm\d+")
_STORE = re.compile(r"^\s+st|\(%rsp\)\s*(#.*)?$")
_JUMP = re.compile(r"^\s+(?:b|b\.\w+|[ct]bn?z|j\w+)\s.*?(\.LBB\w+)")


def inner_loops(assembly):
    """Yields the function's name and the lines of each loop of multiply-adds that holds no other loop."""
    lines, labels, function, last_loop = assembly.splitlines(), {}, "", -1
    for number, line in enumerate(lines):
        if line.startswith(".LBB"):
            labels[line.partition(":")[0]] = number
        elif re.match(r"\w+:", line):
            function = line.partition(":")[0]
        elif (jump := _JUMP.match(line)) and jump[1] in labels:
            body = lines[labels[jump[1]] : number + 1]
            if labels[jump[1]] > last_loop and any(map(MULTIPLIES.search, body)):
                yield function, body
            last_loop = number


def spills(loop):
    """Vector moves to or from the stack.

    A shallow product is unrolled whole, so its loop also holds the epilogue. Reading a constant of the epilogue from
    the stack there is no spill, as long as the loop writes no vector to the stack.
    """
    moves = [number for number, line in enumerate(loop) if _SPILL.search(line)]
    last_product = max(number for number, line in enumerate(loop) if MULTIPLIES.search(line))
    return [loop[number].strip() for number in moves if number < last_product or _STORE.search(loop[number])]
