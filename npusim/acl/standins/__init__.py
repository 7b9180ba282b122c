"""What runs in place of the kernels and models that only the vendor's compiler can make."""

from npusim.acl.standins.catalogue import StandIns
from npusim.acl.standins.networks import opened_networks, preload

__all__ = ["StandIns", "opened_networks", "preload"]
