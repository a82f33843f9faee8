"""Damages the bytes of a file."""

_WORDS = [0, 1, 2, 3, 4, 8, 100, 2**16, 2**31 - 1, 2**31, 2**32 - 4, 2**32 - 1]


def with_changed_bytes(draw, data, count):
    data = bytearray(data)
    for _ in range(count):
        position = draw.randrange(len(data))
        data[position] = draw.choice([0, 1, 255, draw.randrange(256), (data[position] + draw.choice([-4, 4])) % 256])
    return bytes(data)


def damaged(draw, data):
    """The file with a few bytes changed, with a 32-bit length or offset changed, or cut off."""
    match draw.randrange(10):
        case 0:
            return data[: draw.randrange(len(data))]
        case 1 | 2 | 3 | 4:
            start = draw.randrange(0, len(data), 4)
            return data[:start] + draw.choice(_WORDS).to_bytes(4, "little") + data[start + 4 :]
        case _:
            return with_changed_bytes(draw, data, draw.randint(1, 4))
