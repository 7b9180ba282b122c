"""Whose a source file is: ours, a library's, or else the user's."""

import os
import sysconfig

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BUNDLED = _PACKAGE + "bundled" + os.sep
# At import: a run's threads and its watchdog could ask at once, and sysconfig doesn't bear that.
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_INSTALLED = tuple(f"{os.sep}{name}-packages{os.sep}" for name in ("site", "dist"))


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(_BUNDLED)


def is_library(file: str) -> bool:
    is_installed = file.startswith(_LIBRARIES) or any(n in file for n in _INSTALLED)
    return is_installed and not file.startswith(_BUNDLED)
