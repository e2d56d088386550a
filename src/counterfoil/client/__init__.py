"""Start runs, follow them and decide on their items, from any process that holds the secret."""

from counterfoil.client.client import Client, RunHandle
from counterfoil.client.views import CallView, ItemView, Receipt, RunView

__all__ = ["CallView", "Client", "ItemView", "Receipt", "RunHandle", "RunView"]
