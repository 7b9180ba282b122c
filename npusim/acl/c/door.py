"""Reads a program's first socket for the rest of the run, for those who come unannounced."""

from __future__ import annotations

import threading
from collections.abc import Callable

from npusim.acl.c.greeting import turn_away
from npusim.acl.c.wire import Damaged, Gone, Link, Op, close_all


class Door:
    def __init__(self, link: Link, adopt: Callable[[int, Link], None]) -> None:
        self._link = link
        self._adopt = adopt
        self.had_second_program = False
        """A wrapper script has started another. One run emulates one process."""

    def open(self) -> None:
        threading.Thread(target=self._watch, name="npusim door", daemon=True).start()

    def _watch(self) -> None:
        while True:
            try:
                self._answer()
            except Damaged:
                continue  # nobody who belongs here is waiting for an answer
            except Gone:
                return

    def _answer(self) -> None:
        packet, descriptors = self._link.receive_with_descriptors()
        if packet.op == Op.ADOPT and len(packet.words) == len(descriptors) == 1:
            self._adopt(packet.words[0], Link(descriptors[0]))
            return
        close_all(descriptors)
        if packet.op == Op.HELLO:
            self.had_second_program = True
            turn_away(self._link)
