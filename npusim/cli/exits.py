"""The exit statuses that all commands share."""

CLEAN = 0
FAILED = 1
BAD_INPUT = 2


def signalled(number: int) -> int:
    """As shells report it: 130 for Ctrl-C."""
    return 128 + number
