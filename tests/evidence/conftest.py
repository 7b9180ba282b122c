from tests.c.conftest import _shared, builder, sdk  # noqa: F401
