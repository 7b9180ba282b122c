"""Damages text and documents at random, in the ways that tend to break a parser."""

import copy
import json
import math

PIECES = [
    *"()[]{},;:.*/%+-=_'\"\\ \t\n\0#<>!~@^&|",
    *("0", "1", "-1", "9" * 30, "1e999", "1e-999", "nan", "inf", "0x10", "1_0", "1.5", "True"),
    *("²", "٣", "\N{FULLWIDTH DIGIT ONE}", "µ", "İ", "\ud800", "\ufeff", "\u2028", "😀"),
    *("/*", "*/", "//", "->", "...", "None", "()", "[]", "[0]", "lambda:", " if ", "b''", "1j"),
    *("struct ", "const ", "void ", "alignas(3) ", "batch", "maybe(", "reshaped(", "ms", "GB"),
]
VALUES = [
    *(None, True, False, 0, 1, -1, 2, 7, 2**31, 2**63 - 1, 2**63, 10**400),
    *(0.5, 1e-12, 1e9, 1e308, math.inf, math.nan, "", " ", "x", "*", "[", "\0", "\ud800", "²"),
    *("1", "5ms", "1TB", "<b>", [], [[]], [1], ["x"], [None], [{}], {}, {"x": 1}, {"name": "x"}),
]


def damaged_text(random, text):
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 1, 1, 2, 8])
        elsewhere = text[random.randint(0, len(text)) :][: random.randint(1, 12)]
        text = text[:start] + random.choice(["", elsewhere, random.choice(PIECES)]) + text[end:]
    return text


def damaged_document(random, document):
    """A copy in which a few values are dropped, replaced, or swapped for others of their key."""
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        holder, key = random.choice(places)
        old, sort = holder[key], random.randrange(6)
        if sort == 0:
            del holder[key]
        elif sort == 1:
            holder[key] = copy.deepcopy(random.choice([h[k] for h, k in places if k == key]))
        elif sort == 2 and isinstance(old, str):
            holder[key] = damaged_text(random, old)
        elif sort in (2, 3) and type(old) in (int, float):
            holder[key] = random.choice([0, 1, 2, 3, 1000, 2**31, 2**63 - 1])
        else:
            holder[key] = copy.deepcopy(random.choice(VALUES))
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def as_toml(document):
    return "".join(f"{json.dumps(key)} = {_toml(value)}\n" for key, value in document.items())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if value is None:  # TOML has none, but has dates, which JSON lacks
        return "2001-02-03"
    return repr(value) if isinstance(value, float) else json.dumps(value)
