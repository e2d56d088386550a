"""Sizes past which input is refused."""

ID_CHARACTERS = 200
TASK_BYTES = 1_000_000  # also a follow-up message, an answer or an event
LABELS = 16  # on one run; a value is at most ID_CHARACTERS
REASON_BYTES = 4_000
ARGUMENT_BYTES = 256_000  # also a run's input
ARGUMENT_DEPTH = 32
AMOUNT = 10**30  # no sum of amounts under this can overflow
CALLS_A_TURN = 500
WAITING_CALLS = 1_000  # in one session
RESULT_BYTES = 16_000_000  # stored; a write that returns more still succeeds, with its result cut
SHOWN_RESULT_BYTES = 32_000  # what the model sees at once, unless the agent says otherwise
SHOWN_TOOLS = 128  # the most that OpenAI takes; with more, a model searches for those that it needs
POLICY_WRITES = 50  # of one tool in one run, that policy is shown
POLICY_WRITES_BYTES = 64_000  # for all of those together
SIGNAL_BYTES = 16_000
SUB_AGENT_DEPTH = 4
