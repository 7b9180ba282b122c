"""Lets Hypothesis drive, and so shrink, the generators that `tests.nightly` drives by a seed."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


@st.composite
def drawn(draw, generate, **options):
    return generate(lambda items: items[draw(st.integers(0, len(items) - 1))], **options)


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
