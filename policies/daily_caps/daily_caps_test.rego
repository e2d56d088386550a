package daily_caps_test

import data.rules

config := {"pay": {"tool": {"amount": 1000}, "party": {"calls": 2}}}

usage := {"tool": {"day": {"calls": 5, "amount": 900}}, "party": {"day": {"calls": 1, "amount": 10}}}

capped(changes) if {
	call := object.union({"tool": {"name": "pay"}, "amount": 100, "usage": usage}, changes)
	some reason in rules.deny with input as call with data.daily_caps as config
	reason.code == "daily_cap"
}

test_the_cap_itself_can_be_reached if not capped({})

test_one_more_is_denied if capped({"amount": 101})

test_a_negative_amount_counts_by_its_size if capped({"amount": -101})

test_an_unknown_amount_is_denied if capped({"amount": null})

test_calls_are_capped if capped({"usage": {"party": {"day": {"calls": 2}}}})

test_an_unknown_party_is_denied if capped({"usage": {"party": null}})

test_other_tools_are_left_alone if not capped({"tool": {"name": "mail"}, "amount": 101})

test_an_undo_is_never_capped if not capped({"amount": 101, "call": {"undoes": "r/1/0"}})

refused(settings) if {
	some message in rules.config_errors with data.daily_caps as settings
	startswith(message, "data.daily_caps")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every settings in [false, [], {}, {"pay": {"tool": {"amount": "9"}}}, {"pay": {"tol": {"calls": 1}}}] {
		refused(settings)
	}
}
