"""Stands in until server.py uses pages.py."""

from typing import Any


class GuardedPointers:
    def __init__(self, process: Any, memory: Any, errands: Any) -> None:
        self._made = process, memory
        memory.observer = self

    def start_afresh(self) -> None:
        from npusim.acl.pointers import Pointers

        self._pointers = Pointers(*self._made)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pointers, name)

    def forget_all(self) -> None: ...
    def touched(self, *arguments: Any) -> None: ...
    def touch(self, *arguments: Any) -> None: ...
    def allocated(self, allocation: Any) -> None:
        allocation.fill_front()
        allocation.stop_filling()
