package bank_change_test

import data.rules

config := {"payments": ["pay"], "changes": ["set_bank", "import_vendor"]}

hour := 3600 * 1000000000

call := {"tool": {"name": "pay"}, "party": "acme", "now": 1000 * hour, "latest": {}}

changed(hours_ago) := {"settled": true, "at": call.now - (hours_ago * hour), "people": ["mal", "bo"]}

denied(changes, settings) := {entry.code | some entry in entries} & {"bank_details_changed", "party_unknown"} if {
	entries := rules.deny with input as object.union(call, changes) with data.bank_change as settings
}

excluded(changes) := people if {
	people := rules.exclude_approvers with input as object.union(call, changes) with data.bank_change as config
}

test_a_party_with_no_change_is_paid if denied({}, config) == set()

test_the_wait_ends_after_48_hours if {
	denied({"latest": {"set_bank": changed(47)}}, config) == {"bank_details_changed"}
	denied({"latest": {"set_bank": changed(48)}}, config) == set()
}

test_every_listed_tool_counts if {
	count(denied({"latest": {"set_bank": changed(900), "import_vendor": changed(1)}}, config)) == 1
}

test_the_wait_can_be_set if {
	count(denied({"latest": {"set_bank": changed(71)}}, object.union(config, {"hours": 72}))) == 1
}

test_a_change_that_is_not_settled_stops_payments_however_old if {
	count(denied({"latest": {"set_bank": object.union(changed(900), {"settled": false})}}, config)) == 1
}

test_an_unknown_party_is_denied_on_both_sides if {
	denied({"party": null}, config) == {"party_unknown"}
	denied({"party": null, "tool": {"name": "set_bank"}}, config) == {"party_unknown"}
}

test_other_tools_are_left_alone if {
	mail := {"tool": {"name": "mail"}, "latest": {"set_bank": changed(1)}}
	denied(mail, config) == set()
	excluded(mail) == set()
}

test_whoever_had_a_hand_in_it_is_excluded_after_the_wait_too if {
	excluded({"latest": {"set_bank": changed(900)}}) == {"mal", "bo"}
}

refused(settings) if {
	some message in rules.config_errors with data.bank_change as settings
	startswith(message, "data.bank_change")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every settings in [false, {}, {"payments": ["pay"]}, object.union(config, {"hours": "48h"})] {
		refused(settings)
	}
}
