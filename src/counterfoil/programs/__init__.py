"""The outside programs that Counterfoil needs: finding them, and running them as children."""

from counterfoil.programs.catalog import find, install
from counterfoil.programs.child import Child
from counterfoil.programs.ports import free_port

__all__ = ["Child", "find", "free_port", "install"]
