"""Keeps the suite quick when there is a test process on every core."""

import gc
import os

# Before NumPy loads. Its idle threads spin, on the cores that the other processes need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go over all the tests
