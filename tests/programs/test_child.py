import asyncio
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from counterfoil.core.errors import SetupError
from counterfoil.programs import Child, free_port

PARENT = """
import asyncio, os, signal, sys
from pathlib import Path
from counterfoil.programs import Child

async def main():
    asked = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, asked.set)
    child = await Child.start(["sleep", "600"], log=Path(sys.argv[1]))
    if "fork" in sys.argv and os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    print(child.pid, flush=True)
    await asked.wait()
    print(await child.stop(how=signal.SIGUSR1), flush=True)

asyncio.run(main())
"""


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "child.log"


@contextmanager
def parent_of_a_child(log, *options):
    argv = [sys.executable, "-c", PARENT, log, *options]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as parent:
        try:
            yield parent, int(parent.stdout.readline())
        finally:
            parent.kill()


@pytest.mark.parametrize("options", [[], ["fork"]], ids=["alone", "with a fork that lives on"])
async def test_a_child_ends_when_its_parent_is_killed(log, options):
    with parent_of_a_child(log, *options) as (parent, child):
        assert alive(child)
        parent.kill()
        await until(lambda: not alive(child))


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_terminals_group_leaves_the_child_for_its_parent_to_stop(log, sent):
    with parent_of_a_child(log) as (parent, _):
        os.killpg(parent.pid, sent)
        assert int(parent.stdout.readline()) == -signal.SIGUSR1
        assert parent.wait() == 0


async def test_a_child_outlasts_the_thread_and_loop_that_started_it(log):
    def start_in_a_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, Child.start(["sleep", "600"], log=log)).result()

    child = start_in_a_thread()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(child.wait(), 0.2)
    assert child.running
    assert await child.stop() == -signal.SIGTERM
    assert not child.running


async def test_stop_kills_a_child_that_will_not_end_and_whatever_it_started(log):
    child = await Child.start(["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"], log=log)
    await until(child.log_tail)
    assert await child.stop(grace=0.1) == -signal.SIGKILL
    await until(lambda: not alive(int(child.log_tail())))


async def test_the_log_tail_holds_both_streams_of_this_start_only(log):
    for word in ("first", "second"):
        child = await Child.start(["/bin/sh", "-c", "echo $W; echo oh >&2; exit 3"], log=log, env={"W": word})
        assert await child.wait() == await child.stop() == 3
    assert child.log_tail() == "second\noh"
    assert log.read_text().startswith("first")


async def test_a_program_that_cannot_start_is_named(log, tmp_path):
    with pytest.raises(SetupError, match=r"Could not start .*absent"):
        await Child.start([tmp_path / "absent"], log=log)


def test_a_free_port_can_be_listened_on():
    port = free_port()
    with socket.create_server(("127.0.0.1", port)) as server:
        assert server.getsockname()[1] == port
