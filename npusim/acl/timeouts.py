"""C's timeouts, as the runtime's nanoseconds."""

MILLISECOND = 1_000_000


def milliseconds(timeout: int) -> int | None:
    """-1 is for ever. The runtime has its own answer to 0 and to other negative ones."""
    return None if timeout == -1 else timeout * MILLISECOND
