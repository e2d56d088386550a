"""What each run has seen, built from its ledger. A worker reads each record once, and only when asked.

Nothing is stored for this. So compaction forgets no source, `erase` leaves none, and any worker agrees.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.core import untrusted
from counterfoil.core.calls import Call
from counterfoil.core.conversation import FROM_RUNTIME
from counterfoil.core.events.calls import AttemptStarted
from counterfoil.core.events.runs import FileAdded, InputAccepted, MessageSent, RunRequested
from counterfoil.core.inputs import THE_INPUT
from counterfoil.core.sources import Sighting, Sightings
from counterfoil.core.values import Json, loads
from counterfoil.ledger import answers, runs
from counterfoil.store import files, inputs, sightings
from counterfoil.store.run_transaction import RunTransaction

_MOST_RUNS = 1_000
_MOST_VALUES = 1_000_000  # in all, unless one run alone has more


class _Reader:
    """One run's sightings, and how far its ledger has been read."""

    def __init__(self, version: tuple[str, int]) -> None:
        self.version = version
        self.seen = Sightings()
        self.counted = 0  # of its size, what the cache has added up
        self.lock = threading.Lock()
        self._position = self._said = self._files = 0

    def catch_up(self, tx: RunTransaction) -> None:
        new_files = iter(files.of_run(tx, self._files))
        for event, call, answer in sightings.since(tx, self._position):
            if event == FileAdded.stored_as:
                self._files, file = self._files + 1, next(new_files)
                if file.entered != "preview":  # which only approvers see
                    self.seen.distrust(files.text_of(tx, file), file.name)
            elif event in (RunRequested.stored_as, MessageSent.stored_as) and not tx.run.session:
                self._hear_requester(tx)
            elif event == InputAccepted.stored_as:
                self._read_input(tx)
            elif call and event == AttemptStarted.stored_as:
                grounded = [values_at(call.args, path) for path in call.grounded]
                self.seen.write(call.id, call.tool, _sent_by(call), grounded=grounded)
            elif call and answer and not call.echo_of:
                self._read_answer(tx, call, loads(answer))
        self._position = max(self._position, tx.run.audit_length)

    def _hear_requester(self, tx: RunTransaction) -> None:
        while self._said < tx.run.threads[tx.run.id].told:
            text = tx.text(runs.said_name(tx.run.id, self._said)) or ""
            self._said += 1
            if not text.startswith(FROM_RUNTIME):
                return self.seen.hear(text, "task" if self._said == 1 else "message")
        return None

    def _read_input(self, tx: RunTransaction) -> None:
        if tx.run.input and (stored := inputs.of_run(tx)):
            self.seen.read(stored.frozen, Sighting("input", THE_INPUT), marked=tx.run.input.untrusted)

    def _read_answer(self, tx: RunTransaction, call: Call, told: Json) -> None:
        result = answers.result_of(tx, call.id) if told.get("truncated") else told.get("result")
        if call.builtin == "ask_user" and isinstance(result, dict):
            self.seen.hear(result["answer"], "message")
        elif call.builtin == "wait" and isinstance(result, dict) and "event" in result:
            self.seen.read(
                result["data"],
                Sighting("untrusted", f"the event {result['event']}"),
                marked=[untrusted.WHOLE],
            )
        elif call.builtin == "wait" and isinstance(result, dict) and "result" in result:
            write = tx.call(result["call_id"])  # which has settled
            self.seen.read(result["result"], Sighting("result", write.tool), marked=write.marked)
        elif call.attempts:  # not a sub-agent's answer, a page of a result already read, or our own refusal
            if call.failure:  # its words may quote anything, so only the records that it offers count
                result = [call.failure.candidates, call.failure.message if call.untrusted else None]
            self.seen.read(result, Sighting("result", call.tool), marked=call.marked, given=_sent_by(call))


def _sent_by(call: Call) -> Json:
    """The values of its arguments, both as they were written and as they were validated."""
    return [*call.args.values(), *(call.given or {}).values()]


class SightingsCache:
    """The sightings of the runs that were last asked about. Any thread may use it."""

    def __init__(self) -> None:
        self._readers: OrderedDict[str, _Reader] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    @contextmanager
    def of(self, tx: RunTransaction) -> Iterator[Sightings]:
        """The transaction's run's sightings, up to date, and the caller's alone within the block."""
        run_id, version = tx.run.id, (tx.run.nonce, tx.run.restores)
        with self._lock:
            if run_id not in self._readers or self._readers[run_id].version != version:
                self._drop(run_id)
                self._readers[run_id] = _Reader(version)
            self._readers.move_to_end(run_id)
            reader = self._readers[run_id]
        with reader.lock:
            try:
                reader.catch_up(tx)
            except BaseException:
                reader.version = ("", 0)  # half read, so the next call begins anew
                raise
            yield reader.seen
        self._trim(run_id, reader)

    def _trim(self, run_id: str, reader: _Reader) -> None:
        with self._lock:
            if self._readers.get(run_id) is reader:
                self._size, reader.counted = self._size + reader.seen.size - reader.counted, reader.seen.size
            while len(self._readers) > _MOST_RUNS or (self._size > _MOST_VALUES and len(self._readers) > 1):
                self._drop(next(iter(self._readers)))

    def _drop(self, run_id: str) -> None:
        if reader := self._readers.pop(run_id, None):
            self._size -= reader.counted


def values_at(value: Json, path: str) -> list[Json]:
    """The strings and numbers under a dotted path."""
    return [part for _, part, _ in untrusted.parts(found_at(value, path), ())]


def found_at(value: Json, path: str) -> list[Json]:
    """Whatever is at a dotted path, which passes through lists."""
    found = [value]
    for name in path.split("."):
        records = [each for item in found for each in (item if isinstance(item, list) else [item])]
        found = [each.get(name) for each in records if isinstance(each, dict)]
    return found
