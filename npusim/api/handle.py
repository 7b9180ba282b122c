"""What every public handle has."""

from __future__ import annotations

from typing import Generic

from npusim.api.door import Door
from npusim.runtime.handle import H


class PublicHandle(Generic[H]):
    __slots__ = ("_door", "_it")

    def __init__(self, door: Door, it: H) -> None:
        self._door = door
        self._it = it

    @property
    def id(self) -> int:
        return self._it.id

    @property
    def name(self) -> str | None:
        return self._it.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicHandle) and other._it is self._it

    def __hash__(self) -> int:
        return self._it.id  # not its address, so that a set of handles has one order

    def __repr__(self) -> str:
        return f"<{self._it.label}>"


def unwrap(door: Door, handle: object) -> object:
    """The runtime's object. Anything else goes on as it is, for the runtime to refuse (L10)."""
    return handle._it if isinstance(handle, PublicHandle) and handle._door is door else handle


def name_of(name: object) -> str | None:
    return None if name is None else str(name)
