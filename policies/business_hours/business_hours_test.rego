package business_hours_test

import data.rules

config := {
	"time_zone": "America/New_York",
	"days": ["Monday", "Friday"],
	"from": "09:00",
	"until": "17:00",
	"holidays": ["2026-12-25"],
	"exempt": ["page"],
}

pay := {"name": "pay", "side_effect": "financial"}

closed(tool, when, settings) if {
	call := {"tool": tool, "now": time.parse_rfc3339_ns(when)}
	some reason in rules.deny with input as call with data.business_hours as settings
	reason.code == "outside_business_hours"
}

test_the_first_minute_is_open if not closed(pay, "2026-01-05T14:00:00Z", config)

test_the_minute_before_is_closed if closed(pay, "2026-01-05T13:59:59Z", config)

test_the_closing_minute_is_closed if closed(pay, "2026-01-05T22:00:00Z", config)

test_summer_time_is_followed if not closed(pay, "2026-07-06T13:00:00Z", config)

test_other_days_are_closed if closed(pay, "2026-01-06T15:00:00Z", config)

test_holidays_are_closed if closed(pay, "2026-12-25T15:00:00Z", config)

test_reads_and_exempt_tools_go_on if {
	not closed({"name": "find", "side_effect": "read"}, "2026-01-06T15:00:00Z", config)
	not closed({"name": "page", "side_effect": "external"}, "2026-01-06T15:00:00Z", config)
}

test_a_role_turns_the_denial_into_an_approval if {
	settings := object.union(config, {"role": "on_call"})
	not closed(pay, "2026-01-06T15:00:00Z", settings)
	some entry in rules.require_approval with input as {"tool": pay, "now": 0} with data.business_hours as settings
	entry.role == "on_call"
}

refused(settings) if {
	some message in rules.config_errors with data.business_hours as settings
	startswith(message, "data.business_hours")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every change in [{"time_zone": "Mars/Olympus"}, {"from": "9:00"}, {"until": "08:00"}, {"days": ["Mon"]}] {
		refused(object.union(config, change))
	}
}
