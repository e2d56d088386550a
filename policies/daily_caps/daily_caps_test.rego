package daily_caps_test

import data.rules

config := {
	"pay": {"tool": {"amount": 1000}, "party": {"calls": 2}},
	"payments": {"tenant": {"amount": {"EUR": 300, "JPY": 10000}}},
}

usage := {"tool": {"day": {"calls": 5, "total": 1000}}, "party": {"day": {"calls": 1, "total": 110}}}

capped(changes) if {
	call := object.union({"tool": {"name": "pay"}, "usage": usage}, changes)
	some reason in rules.deny with input as call with data.daily_caps as config
	reason.code == "daily_cap"
}

total(amount) := {"usage": {"tool": {"day": {"total": amount}}}}

wire(amount, currency) := {
	"tool": {"name": "wire", "ledger": "payments", "currency": "currency"},
	"currency": currency,
	"usage": {"tenant": {"day": {"total": amount}}},
}

test_the_cap_itself_can_be_reached if not capped({})

test_one_more_is_denied if capped(total(1000.01))

test_an_unknown_amount_is_denied if capped(total(null))

test_calls_are_capped if capped({"usage": {"party": {"day": {"calls": 2}}}})

test_an_unknown_party_is_denied if capped({"usage": {"party": null}})

test_other_tools_are_left_alone if not capped(object.union(total(1001), {"tool": {"name": "mail"}}))

test_an_undo_is_never_capped if not capped(object.union(total(1001), {"call": {"undoes": "r/1/0"}}))

test_a_ledger_is_capped_in_each_currency if {
	not capped(wire(9800, "JPY"))
	capped(wire(301, "EUR"))
}

test_a_currency_with_no_cap_is_denied if capped(wire(1, "KWD"))

test_an_unknown_currency_is_denied if capped(wire(1, null))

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
