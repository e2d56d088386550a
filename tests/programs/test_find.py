import asyncio
import socket
import subprocess
import sys

import pytest

from counterfoil.core.errors import SetupError
from counterfoil.programs import find
from counterfoil.programs.locks import try_lock
from tests.support.needs import needs, unavailable

FIND_OPA = "import asyncio, counterfoil.programs as p; print(asyncio.run(p.find('opa')))"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty PATH and an empty cache."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "counterfoil"


@pytest.fixture
def go_offline(monkeypatch):
    """Send downloads to a proxy that refuses connections."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))

        def go():
            for name in ("https_proxy", "HTTPS_PROXY"):
                monkeypatch.setenv(name, f"http://127.0.0.1:{refusing.getsockname()[1]}")
            for name in ("no_proxy", "NO_PROXY"):
                monkeypatch.delenv(name, raising=False)

        yield go


async def test_a_program_on_path_is_used_and_nothing_is_installed(cache, tmp_path):
    (tmp_path / "opa").touch(mode=0o755)
    assert await find("opa") == tmp_path / "opa"
    assert not cache.exists()


async def test_rival_installs_after_an_interrupted_one_give_one_program_that_works_offline(cache, go_offline):
    broken = cache / "opa-1.17.0" / "bin" / "opa"
    broken.parent.mkdir(parents=True)
    broken.write_text("half a download")

    def in_another_process():
        return subprocess.run([sys.executable, "-c", FIND_OPA], capture_output=True, text=True)

    rivals = await asyncio.gather(*(asyncio.to_thread(in_another_process) for _ in range(3)))
    if all("Check the network" in rival.stderr for rival in rivals):
        unavailable(f"needs conda-forge: {rivals[0].stderr.splitlines()[-1]}")
    for rival in rivals:
        assert (rival.returncode, rival.stdout) == (0, f"{broken}\n"), rival.stderr
        assert len(rival.stderr.splitlines()) <= 1
    assert any("Installing opa==1.17.0" in rival.stderr for rival in rivals)

    go_offline()
    assert "Version: 1.17.0" in subprocess.check_output([await find("opa"), "version"], text=True)


async def test_an_install_under_way_is_waited_for_and_left_alone(cache, go_offline):
    go_offline()
    program = cache / "opa-1.17.0" / "bin" / "opa"
    program.parent.mkdir(parents=True)
    with (cache / "opa-1.17.0.lock").open("w") as lock:
        assert try_lock(lock)
        program.write_text("theirs")
        finding = asyncio.create_task(find("opa"))
        await asyncio.sleep(0)
        (cache / "opa-1.17.0" / ".complete").touch()
    assert (await finding).read_text() == "theirs"


async def test_offline_the_error_is_one_line_with_the_fix(cache, go_offline):
    go_offline()
    with pytest.raises(SetupError, match=r"Check the network .* put opa on PATH") as caught:
        await find("opa")
    assert "\n" not in str(caught.value)


async def test_a_cache_that_cannot_be_written_is_named(cache):
    cache.parent.write_text("a file where the folder should be")
    with pytest.raises(SetupError, match="XDG_CACHE_HOME"):
        await find("opa")


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_program_skips_a_test_but_never_in_ci(cache, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="needs chromium") as caught:
        needs("chromium")
    assert caught.type is outcome
