package counterfoil.confirmation_test

call := {
	"tool": {"name": "pay", "approval": [], "roles": [], "retry": "never", "max_attempts": 1, "confirm": false},
	"principal": {"id": "ana", "roles": []},
	"call": {"dry_run": false, "repeats": null, "confirmed": false},
	"approvals": [],
}

ask := {"require_confirmation": {{"reason": "Sure?"}}}

confirmed := {"call": {"confirmed": true}}

decide(changes, rules) := result if {
	result := data.counterfoil.decide with input as object.union(call, changes) with data.rules as rules
}

test_nobody_is_asked_by_default if decide({}, {}).answer.confirmation == null

test_a_contract_can_ask if decide({"tool": {"confirm": true}}, {}).answer.verdict == "needs_confirmation"

test_a_rule_can_ask_and_a_day_is_given if {
	decide({}, ask).answer.confirmation == {"reasons": {"Sure?"}, "expires": 86400, "verified": false}
	decide(confirmed, ask).answer.verdict == "allow"
}

test_entries_merge_to_the_strictest if {
	entries := {{"reason": "A", "expires": 600}, {"reason": "B", "expires": 60, "verified": true}}
	terms := decide({}, {"require_confirmation": entries}).answer.confirmation
	terms == {"reasons": {"A", "B"}, "expires": 60, "verified": true}
}

test_a_dry_run_needs_none if decide({"call": {"dry_run": true}}, ask).answer.verdict == "allow"

test_neither_it_nor_an_approval_stands_in_for_the_other if {
	both := object.union(ask, {"require_approval": {{"role": "boss"}}})
	decide(confirmed, both).answer.verdict == "needs_approval"
	decide({"approvals": [{"id": "bo", "role": "boss"}]}, both).answer.verdict == "needs_confirmation"
}

test_an_entry_with_no_reason_is_a_fault if count(decide({}, {"require_confirmation": {{"expires": 5}}}).faults) == 1
