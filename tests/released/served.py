"""The app as `counterfoil serve` takes it, for its rules."""

from tests.released.app import Bank, app_on

app = app_on(Bank())
