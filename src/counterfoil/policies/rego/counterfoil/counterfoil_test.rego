package counterfoil_test

import data.counterfoil

call := {
	"tool": {"name": "pay", "roles": [], "retry": "never", "max_attempts": 5, "approval": []},
	"amount": 1,
	"principal": {"id": "ana", "roles": ["clerk"], "tenant": null},
	"call": {"dry_run": false, "repeats": null, "approval_requested": false},
	"approvals": [],
}

no := {"code": "no", "message": "No."}

decide(changes, rules) := reply if {
	changed := object.union(call, changes)
	reply := counterfoil.decide with input as changed with data.rules as rules
}

test_a_plain_call_is_allowed if decide({}, {}).answer.verdict == "allow"

test_one_of_the_tools_roles_is_enough if decide({"tool": {"roles": ["boss", "clerk"]}}, {}).answer.verdict == "allow"

test_a_principal_without_the_role_is_not_authorized if {
	some reason in decide({"tool": {"roles": ["boss"]}}, {}).answer.reasons
	reason.code == "not_authorized"
}

test_a_denial_beats_a_full_approval_and_still_has_a_plan if {
	rules := {"deny": {no}, "require_approval": {{"role": "boss"}}}
	answer := decide({"approvals": [{"id": "bo", "role": "boss"}]}, rules).answer
	answer.verdict == "deny"
	answer.plan.max_attempts == 5
}

test_a_dry_run_needs_no_approval_but_can_be_denied if {
	dry := {"call": {"dry_run": true}}
	decide(dry, {"require_approval": {{"role": "boss"}}}).answer.verdict == "allow"
	decide(dry, {"deny": {no}}).answer.verdict == "deny"
}

test_every_requirement_must_be_met if {
	rules := {"require_approval": {{"role": "boss"}, {"role": "finance"}}}
	votes := [{"id": "bo", "role": "boss"}, {"id": "cy", "role": "finance"}]
	decide({"approvals": [votes[0]]}, rules).answer.verdict == "needs_approval"
	decide({"approvals": votes}, rules).answer.verdict == "allow"
}

test_a_malformed_result_leaves_no_answer if {
	every rules in [
		{"deny": true}, {"deny": false}, {"deny": {"no": true}}, {"deny": [no]},
		{"require_approval": {"role": "boss"}}, {"require_approval": {{"role": "boss", "quorum": 1.5}}},
		{"require_approval": {{"role": "boss", "verified": "yes"}}}, {"require_approval": {{"role": ""}}},
		{"max_attempts": false}, {"backoff_max": -1}, {"on_exhausted": "wait"},
		{"config_errors": {"data.caps is not set"}},
	] {
		object.keys(decide({}, rules)) == {"bundle", "faults"}
	}
}

test_a_malformed_visibility_leaves_no_answer if {
	reply := counterfoil.visibility with input as call with data.rules as {"see_everything": "yes"}
	object.keys(reply) == {"bundle", "faults"}
}
