"""Graph passes. The modules here know no front end; the names below are the async one's."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npusim.api.graph.cache import CompileCache as CompileCache
    from npusim.api.graph.optimizing import optimize as optimize
    from npusim.graph.policy import Policy as Policy
    from npusim.graph.report import Report as Report
    from npusim.graph.rule import Rule as Rule

_HOMES = {
    "CompileCache": "api.graph.cache",
    "Policy": "graph.policy",
    "Report": "graph.report",
    "Rule": "graph.rule",
    "optimize": "api.graph.optimizing",
}


def __dir__() -> list[str]:
    return list(_HOMES)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'npusim.graph' has no attribute {name!r}")
        return getattr(importlib.import_module(f"npusim.{_HOMES[name]}"), name)
