import pytest

from counterfoil.settings import Settings
from counterfoil.store.setup import open_database


@pytest.fixture
def opener(tmp_path):
    """Opens databases by URL, as separate processes would, and closes them afterwards."""
    opened = []

    def open(url, secret="a-secret-for-the-tests", **settings):
        opened.append(
            database := open_database(Settings(home=tmp_path, database_url=url, secret=secret, **settings))
        )
        return database

    yield open
    for database in opened:
        database.close()


@pytest.fixture
def db(opener, database_url):
    return opener(database_url)
