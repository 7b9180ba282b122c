"""Observes the host's loads and stores of pinned memory, for the front ends with real pointers."""
