"""The instructions of the driver's table."""

from enum import IntEnum

INSTRUCTION_WORDS = 4


class Operation(IntEnum):
    """An instruction is (operation, a, b, c). The letters name registers, unless a comment says otherwise."""

    ADD = 0  # a = b + c, and likewise up to EQUAL
    SUBTRACT = 1
    MULTIPLY = 2
    FLOOR_DIVIDE = 3
    MINIMUM = 4
    MAXIMUM = 5
    LESS = 6
    EQUAL = 7
    MOVE_IF = 8  # a = b if c
    LOAD = 9  # a = the int64 at address b + c
    JUMP_UNLESS = 10  # to position b unless a
    REPEAT = 11  # back to position b
    EVENT_UNLESS = 12  # return event number b unless a
    STEP = 13  # step number a in b chunks; then come its kernel's offset and c argument registers
    FINISH = 14
    READ = 15  # as LOAD, from the device's memory, once the steps so far have ended
