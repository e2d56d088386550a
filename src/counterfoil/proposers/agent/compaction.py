"""Fitting a conversation into the model's window.

Old turns give way to a preface, in one big step, so that a provider's prompt cache then lasts many turns.
The preface is made from the ledger, never by a model. What does not fit in it can be read with `result_read`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from counterfoil.core.calls import call_id
from counterfoil.core.conversation import FROM_RUNTIME, Exchange, Prompt, ToolSpec
from counterfoil.core.runs import Thread
from counterfoil.core.values import compact, loads, plain, size_of
from counterfoil.ledger import answers, runs, writes
from counterfoil.ledger.turns import note_compaction
from counterfoil.proposers.agent import attachments
from counterfoil.proposers.agent.opening import input_as_told
from counterfoil.proposers.agent.transcripts import Compaction, Transcript, compaction_name, size
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.writes import amended_since, first_call_after, writes_between
from counterfoil.tools.builtin import ask_user

WRITES, SAID, FILES = "writes", "said", "files"  # what `result_read` takes besides a call's or a file's id

_FULL = 0.8  # of the window; the rest is for the reply, and for error in the estimate
_AFTER_OVERFLOW = 0.6
_LEAST_ROOM = 1_500  # bytes
_SHORTEST_RESULT = 450  # bytes, besides its call's id: enough to say how to read it


@dataclass(frozen=True)
class Measure:
    """A prompt in bytes."""

    fixed: int  # instructions, tool schemas, the task and new messages: never dropped
    rest: int


def measure(prompt: Prompt, transcript: Transcript) -> Measure:
    around = size_of(prompt.instructions, *prompt.said) + sum(map(_size_of_tool, prompt.tools))
    return Measure(around + transcript.task_bytes, transcript.bytes - transcript.task_bytes)


@lru_cache(maxsize=4096)
def _size_of_tool(tool: ToolSpec) -> int:
    return size_of(tool.name, tool.description, compact(tool.schema))


def room_in_window(
    prompt: Prompt, transcript: Transcript, window: int | None, *, older_files: bool = False
) -> int | None:
    """None if the prompt fits, or has just been compacted. Else the bytes that its turns may grow back to.

    The files of earlier turns, which any compaction puts away, count only with `older_files`.
    """
    if window is None or not prompt.history or transcript.compaction.turn == transcript.turn:
        return None
    last, bytes = prompt.history[-1], measure(prompt, transcript)
    whole = bytes.fixed + bytes.rest
    # The provider has counted all but the newest part, which is taken to be dense.
    counted = last.reply.input_tokens + last.reply.output_tokens + size_of(*last.results, *prompt.said) / 3
    new = sum(each.tokens for each in attachments.newest(prompt))
    older = sum(each.tokens for each in prompt.attachments) - new
    tokens, free = max(counted - older, whole / 4), _FULL * window - new - older * older_files
    return int(whole * free / tokens) - bytes.fixed if tokens > free else None


def room_after_overflow(prompt: Prompt, transcript: Transcript, overflows: int) -> int:
    """Each step is bigger than the last, as one turn's results may be many times the window."""
    return int(measure(prompt, transcript).rest * _AFTER_OVERFLOW ** (overflows + 1))


def put_files_away(tx: RunTransaction, thread: Thread, transcript: Transcript) -> None:
    """Stop showing the files of earlier turns. The turns themselves stay."""
    _amend(tx, thread, transcript, {"turn": thread.turn, "files_from": thread.turn + 1})


def fall_back_on_text(tx: RunTransaction, thread: Thread, transcript: Transcript) -> None:
    """Show only the text of the files so far."""
    _amend(tx, thread, transcript, {"text_until": thread.turn + 1})


def _amend(tx: RunTransaction, thread: Thread, transcript: Transcript, changes: dict[str, int]) -> None:
    _store(tx, thread, transcript.compaction.model_copy(update=changes), thread.page_bytes)


def _store(tx: RunTransaction, thread: Thread, new: Compaction, page_bytes: int | None) -> None:
    tx.put_text(compaction_name(thread.id), new.model_dump_json(), replace=True)
    note_compaction(tx, thread, new.dropped, page_bytes)


def shrink(tx: RunTransaction, thread: Thread, transcript: Transcript, room: int) -> bool:
    """Store a compaction, unless it would be no smaller.

    A third of `room` is for the preface, and a quarter for the latest turns. The very last may fill it up.
    """
    room, before, turns = max(room, _LEAST_ROOM), transcript.compaction, transcript.exchanges
    if not turns:
        return False
    task = transcript.task_bytes if turns[-1].turn == 1 else 0  # which has its own room
    cut = _cut_results(tx, thread, turns[-1], room * 2 // 3 + task)
    last = size(turns[-1]) - (size_of(*turns[-1].results) - size_of(*cut) if cut else 0)
    left, first = room // 4 - last, len(turns) - (cut is not None)
    while first and (left := left - size(turns[first - 1])) >= 0:
        first -= 1
    new = before.model_copy(deep=True, update={"turn": thread.turn, "cut": {}, "files_from": thread.turn + 1})
    if first:
        _drop(tx, thread, new, turns[:first], room // 3)
    new.cut = {turn: results for turn, results in before.cut.items() if turn > new.dropped}
    if cut:
        new.cut[thread.turn] = cut
    kept = sum(map(size, turns[first:-1])) + (last if cut is not None else 0)
    if size_of(new.preface) + kept >= transcript.bytes:
        return False
    _store(tx, thread, new, page_bytes=max(room // 3, 600))
    return True


def _cut_results(tx: RunTransaction, thread: Thread, turn: Exchange, room: int) -> list[str] | None:
    """The turn's results, cut to fit. Empty if they fit as they are, and None if they never could."""
    if size(turn) <= room:
        return []
    room -= size(turn) - size_of(*turn.results)
    results = list(turn.results)
    for done, index in enumerate(sorted(range(len(results)), key=lambda index: len(results[index]))):
        id, share = call_id(thread.id, turn.turn, index + 1), room // (len(results) - done)
        if size_of(results[index]) > share:
            if share < _SHORTEST_RESULT + size_of(id):
                return None
            told = loads(results[index])
            kept = ("status", "code", "idempotent_replay", "dry_run", "untrusted")
            head = {key: told[key] for key in kept if key in told}
            results[index] = compact(head | answers.page(id, answers.readable(tx, id), 0, share))
        room -= size_of(results[index])
    return results or None


def _drop(tx: RunTransaction, thread: Thread, new: Compaction, turns: Sequence[Exchange], room: int) -> None:
    new.dropped = turns[-1].turn
    task = "\n\n".join(filter(None, [runs.task_of(tx, thread.id), input_as_told(tx, thread)]))
    new.task_bytes = size_of(task)
    _keep_words(tx, thread, new, turns, room // 2)
    parts = [
        task,
        f"{FROM_RUNTIME}that was your task. Earlier turns were removed for space; this is what remains. "
        "If you need what they read, look it up again.",
        *_words(new),
        *_files(tx),
        *_writes(tx, thread, new, room - size_of(*new.said)),
    ]
    if new.dropped == thread.turn and (count := len(turns[-1].results)):
        ids = f"{call_id(thread.id, thread.turn, 1)} to {call_id(thread.id, thread.turn, count)}"
        parts.append(f"Your last turn was too large to show. Its results: result_read, call_id {ids}.")
    new.preface = "\n\n".join(parts)


def said_archive(thread: str, number: int | str) -> str:
    return f"{thread}/archive/{number}"


def _keep_words(
    tx: RunTransaction, thread: Thread, new: Compaction, turns: Sequence[Exchange], room: int
) -> None:
    """The latest of the requester's words stay in the preface. Older ones move to a numbered archive."""
    said = [*new.said, *(words for turn in turns for words in _requesters_words(turn))]
    first = len(said)
    while first and (room := room - size_of(said[first - 1])) >= 0:
        first -= 1
    new.said = said[first:]
    if first:
        new.archives += 1
        # A compaction that was given up, as no smaller, may have left one with this number.
        tx.put_text(said_archive(thread.id, new.archives), "\n\n".join(said[:first]), replace=True)


def _requesters_words(turn: Exchange) -> Iterator[str]:
    messages = turn.said[1:] if turn.turn == 1 else turn.said
    yield from (f"The requester said: {text}" for text in messages if not text.startswith(FROM_RUNTIME))
    for call, result in zip(turn.reply.calls, turn.results, strict=True):
        if call.tool == ask_user.name and loads(result)["status"] == "succeeded":
            yield f"You asked {call.arguments} and were told {result}"


def _words(new: Compaction) -> Iterator[str]:
    if new.archives:
        ids = f'"{SAID}/1"' + (f' to "{SAID}/{new.archives}"' if new.archives > 1 else "")
        yield f"The requester said more, which still holds. Read it with result_read, call_id {ids}."
    yield from new.said


def _files(tx: RunTransaction) -> Iterator[str]:
    if tx.run.files:
        yield f'This run has files. To list those that you were given, call result_read, call_id "{FILES}".'


def _writes(tx: RunTransaction, thread: Thread, new: Compaction, room: int) -> Iterator[str]:
    first_kept = first_call_after(tx, thread.id, new.dropped)
    last = tx.run.spent.calls if first_kept is None else first_kept - 1
    if new.counted and amended_since(tx, new.audit_length):
        new.counted, new.totals, new.listed = 0, {}, []
    fresh = list(writes_between(tx, max(new.counted, thread.calls_before), last, newest=True))
    writes.add_up(fresh, new.totals)
    entries, _ = writes.fitting(chain(fresh, map(tx.call, new.listed)), room)
    new.counted, new.audit_length, new.listed = last, tx.run.audit_length, [e["call_id"] for e in entries]
    if not entries:
        yield "No write was made in those turns."
        return
    totals = compact(plain(new.totals))
    yield f"Do not repeat a write of those turns that succeeded or is pending. Totals: {totals}"
    whole = len(entries) == sum(total.calls for each in new.totals.values() for total in each.values())
    heading = "All of them" if whole else f'The latest of them (result_read, call_id "{WRITES}", lists all)'
    yield "\n".join([f"{heading}:", *map(compact, reversed(entries))])
