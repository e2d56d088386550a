package split_payments_test

import data.rules

config := {"tools": ["pay"]}

tiers := [
	{"above": 100, "role": "supervisor", "quorum": 1, "escalate_to": null},
	{"above": 1000, "role": "finance", "quorum": 2},
]

asked(changes) := {object.remove(entry, ["reason"]) | some entry in entries} if {
	usage := {"party": {"day": {"calls": 1, "amount": 60}}}
	call := object.union({"tool": {"name": "pay", "approval": tiers}, "amount": 40, "usage": usage}, changes)
	entries := rules.require_approval with input as call with data.split_payments as config
}

test_a_total_at_the_threshold_needs_nobody if asked({}) == set()

test_a_total_over_it_needs_that_tier if asked({"amount": 41}) == {{"role": "supervisor", "quorum": 1}}

test_a_total_can_reach_every_tier if count(asked({"amount": 950})) == 2

test_an_unknown_party_needs_every_tier if count(asked({"usage": {"party": null}})) == 2

test_a_tool_with_no_threshold_needs_approval if count(asked({"tool": {"approval": []}})) == 1

test_other_tools_are_left_alone if asked({"tool": {"name": "mail"}, "amount": 950}) == set()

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
