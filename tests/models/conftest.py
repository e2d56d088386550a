import pytest

from counterfoil.models import build_model
from tests.support.model_server import MODELS, ModelServer, environment


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        for name, value in environment(server.url).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=MODELS)
def format(request):
    return request.param


@pytest.fixture
async def connect(server):
    """Builds models that talk to the local server, by format or by name."""
    built = []

    def connect(format, **settings):
        built.append(build_model(MODELS.get(format, format), settings))
        return built[-1]

    yield connect
    for model in built:
        await model.aclose()
