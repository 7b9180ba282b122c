"""The checks, and their clocks and histories. They are fed records, and never see the runtime."""
