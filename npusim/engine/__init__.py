"""The virtual clock, the chooser, and threads that take turns. Knows nothing of NPUs."""
