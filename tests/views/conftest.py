from tests.cli.conftest import _own_folder, npusim

__all__ = ["_own_folder", "npusim"]
