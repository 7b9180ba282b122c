"""Runs a target many times, varying its faults (sweep) or its schedule (explore)."""
