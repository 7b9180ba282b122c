"""Runs a target many times, varying its faults (`sweep`) or its schedule (`explore`).

Each keeps its parts in a folder, `sweeping/` or `exploring/`. There, `trials` has the `Subject`
that its runs share, the jobs that make them, and the `Trial` that each gives back. `workers`, and
the modules that it imports, run the jobs of both.
"""
