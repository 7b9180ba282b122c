"""How many bytes an x86-64 instruction loads or stores.

A page fault gives only the first address of an access. The size comes from the instruction. This
is no full decoder: it knows the moves and the arithmetic that compilers, NumPy and the C library
use on arrays. It answers 1 for all else, which is never too many, so nothing is blamed wrongly.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

LONGEST_INSTRUCTION = 15

_PREFIXES = b"\x66\xf2\xf3\xf0\x67\x26\x2e\x36\x3e\x64\x65"
_NONE, _66, _F3, _F2 = range(4)  # the prefix that chooses among vector instructions

# Opcodes of one byte, whose operand has 2, 4 or 8 bytes.
_WORDS = {code for code in range(0x40) if code & 7 in (1, 3)} | set(
    b"\x69\x6b\x81\x83\x85\x87\x89\x8b\xc1\xc7\xd1\xd3\xf7\xff"
)
# Opcodes that follow 0F.
_SCALAR_INTEGERS = {*range(0x40, 0x50), *range(0x90, 0xC2)}
_FLOATS = set(b"\x10\x11\x28\x29\x2b\x51\x54\x55\x56\x57\x58\x59\x5c\x5d\x5e\x5f\xc2")
_PACKED_INTEGERS = set(
    b"\x64\x65\x66\x6f\x74\x75\x76\x7f\xd4\xd5\xda\xdb\xde\xdf\xe7\xeb\xef\xf8\xf9\xfa\xfb\xfc\xfd\xfe"
)
_HALVES = set(b"\x12\x13\x16\x17\xd6")


class Operand(NamedTuple):
    size: int
    is_vector: bool


@functools.lru_cache(maxsize=4096)
def memory_operand(code: bytes) -> Operand:
    """`code` begins with an instruction that has faulted, and may stop short of its end."""
    rest = code.lstrip(_PREFIXES)
    prefixes = code[: len(code) - len(rest)]
    rest = rest.ljust(6, b"\0")
    is_wide = False
    if rest[0] & 0xF0 == 0x40:  # REX
        is_wide, rest = bool(rest[0] & 8), rest[1:]
    word = 8 if is_wide else 2 if 0x66 in prefixes else 4
    first, second, third, fourth, fifth = rest[:5]
    if first == 0xC5:  # VEX of two bytes
        return _vector(third, second & 3, 32 if second & 4 else 16, False)
    if first == 0xC4 and second & 0x1F == 1:  # VEX of three bytes
        return _vector(fourth, third & 3, 32 if third & 4 else 16, bool(third & 0x80))
    if first == 0x62 and second & 7 == 1 and not fourth & 0x17:  # EVEX with no mask or broadcast
        return _vector(fifth, third & 3, 16 << (fourth >> 5 & 3), bool(third & 0x80))
    if first in (0xC4, 0x62):
        return Operand(1, True)
    if first != 0x0F:
        return Operand(word if first in _WORDS else 4 * (first == 0x63 and is_wide) or 1, False)
    if second in _SCALAR_INTEGERS:
        return Operand(2 if second in (0xB7, 0xBF) else 1, False)
    prefix = _F2 if 0xF2 in prefixes else _F3 if 0xF3 in prefixes else int(0x66 in prefixes)
    return _vector(second, prefix, 16, is_wide)


def _vector(opcode: int, prefix: int, width: int, is_wide: bool) -> Operand:
    size = 1
    if opcode in _FLOATS:
        size = {_F3: 4, _F2: 8}.get(prefix, width)
    elif opcode in _PACKED_INTEGERS:
        size = 8 if prefix == _NONE else width
    elif opcode in _HALVES or (opcode, prefix) == (0x7E, _F3):
        size = 8
    elif opcode in (0x6E, 0x7E):
        size = 8 if is_wide else 4
    elif opcode in (0x2A, 0x2C, 0x2D, 0x2E, 0x2F, 0x5A, 0x5B):  # conversions and comparisons
        size = 4
    return Operand(size, True)


def repeated_string_operation(code: bytes) -> tuple[bool, int] | None:
    """For `rep movs` and `rep stos`: whether it is a move, and the bytes of each item."""
    if code[:1] != b"\xf3":
        return None
    is_wide = code[1:2] == b"\x48"
    opcode = code[1 + is_wide : 2 + is_wide]
    if not opcode or opcode not in b"\xa4\xa5\xaa\xab":
        return None
    return opcode < b"\xaa", 1 if opcode in b"\xa4\xaa" else 8 if is_wide else 4
