"""One run put together: its options, its parts, its outcome, and the token that repeats it."""
