"""Seeded damage to bytes, to text and to JSON, and the caps under which a reader meets it."""

import contextlib
import copy
import random
import re
import signal
import tracemalloc

import pytest

MOST_BYTES = 32 << 20
MOST_SECONDS = 10
NUMBERS = [0, 1, -1, 2, 3, 64, 65, 255, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
WORDS = [
    *map(str, NUMBERS),
    *(str(2**64), "9" * 400, "9" * 5000, "1e999", "nan", "inf", "0.5", "-0.0", "1_0", "0x10"),
    *(
        "",
        " ",
        "\n",
        "\0",
        "\u00b2",
        "\u0663",
        "\u00e9",
        "..",
        "/",
        "x" * 300,
        "None",
        "True",
        "()",
    ),
    *("max", "[" * 2000, "(" * 300),
]
VALUES = [
    *NUMBERS,
    *(2**64, None, True, 0.5, 1.0, float("nan"), [], {}, [[]], [0], [0, 0], [1] * 65, [2**40] * 2),
    *("", "a", "\0", "\udc80", "..", ".", "/", "x" * 300, "1", "2", "F32", "BOOL", "U8", "F64"),
]

rounds = pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=pytest.mark.slow)])


def damaged_bytes(data, rng):
    start = rng.randrange(len(data))
    stop = min(start + rng.choice([1, 1, 2, 8, 64]), len(data))
    piece = data[start:stop]
    new = rng.choice(
        [
            bytes([piece[0] ^ 1 << rng.randrange(8)]) + piece[1:],
            rng.randbytes(len(piece)),
            rng.choice([b"\0", b"\xff"]) * len(piece),
            piece * 2,
            b"",
        ]
    )
    return data[:start] if rng.random() < 0.1 else data[:start] + new + data[stop:]


def damaged_text(text, rng):
    """One or two words or signs are replaced, by awkward ones or by others of the text."""
    tokens = re.findall(r"\w+|.", text, re.DOTALL)
    words = [place for place, token in enumerate(tokens) if token[0].isalnum()]
    for _ in range(rng.choice([1, 1, 2])):
        places = words if rng.random() < 0.8 else range(len(tokens))
        other = tokens[rng.choice(places)]
        tokens[rng.choice(places)] = rng.choice([other, rng.choice(WORDS)])
    return "".join(tokens)


def damaged_json(value, rng):
    """One part is removed, or replaced by an awkward value or by another part."""
    holders, places = [value := copy.deepcopy(value)], []
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] if isinstance(holder[key], dict | list) else []
    (holder, key), (other, other_key) = rng.choices(places, k=2)
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(other[other_key] if rng.random() < 0.3 else rng.choice(VALUES))
    return value


@contextlib.contextmanager
def capped():
    """Fails if Python and NumPy allocate much, or if the block hangs."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("the reader hangs"))
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def outcomes(count, attempt, errors):
    """How many of the seeded attempts were accepted. Each of the others raised one of `errors`."""
    accepted = 0
    _is_accepted(attempt, random.Random(-1), errors)  # Imports take memory too.
    for rng in map(random.Random, range(count)):
        with capped():
            accepted += _is_accepted(attempt, rng, errors)
    return accepted


def _is_accepted(attempt, rng, errors):
    try:
        attempt(rng)
    except errors:
        return False
    return True
