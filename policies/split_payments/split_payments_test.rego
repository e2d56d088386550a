package split_payments_test

import data.rules

config := {"tools": ["pay"]}

tiers := [
	{"above": 100, "role": "supervisor", "quorum": 1, "escalate_to": null},
	{"above": 1000, "role": "finance", "quorum": 2},
]

asked(changes) := {object.remove(entry, ["reason"]) | some entry in entries} if {
	usage := {"party": {"day": {"calls": 1, "total": 100}}}
	call := object.union({"tool": {"name": "pay", "approval": tiers}, "usage": usage}, changes)
	entries := rules.require_approval with input as call with data.split_payments as config
}

total(amount) := {"usage": {"party": {"day": {"total": amount}}}}

test_a_total_at_the_threshold_needs_nobody if asked({}) == set()

test_a_total_over_it_needs_that_tier if asked(total(101)) == {{"role": "supervisor", "quorum": 1}}

test_a_total_can_reach_every_tier if count(asked(total(1010))) == 2

test_an_unknown_party_needs_every_tier if count(asked({"usage": {"party": null}})) == 2

test_a_tool_with_no_threshold_needs_approval if count(asked({"tool": {"approval": []}})) == 1

test_other_tools_are_left_alone if asked(object.union(total(1010), {"tool": {"name": "mail"}})) == set()

test_a_total_meets_the_threshold_of_its_own_currency if {
	tool := {"currency": "currency", "approval": [{"above": {"EUR": 99, "JPY": 100}, "role": "supervisor"}]}
	count(asked({"tool": tool, "currency": "EUR"})) == 1
	asked({"tool": tool, "currency": "JPY"}) == set()
}

refused(settings) if {
	some message in rules.config_errors with data.split_payments as settings
	startswith(message, "data.split_payments")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every settings in [false, [], {}, {"tools": []}, {"tools": "pay"}] {
		refused(settings)
	}
}
