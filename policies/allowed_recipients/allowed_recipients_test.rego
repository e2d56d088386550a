package allowed_recipients_test

import data.rules

config := {"mail": {
	"fields": ["to"],
	"optional_fields": ["cc"],
	"recipients": ["auditor@firm.test"],
	"domains": ["acme.test"],
}}

stopped(args) if {
	call := {"tool": {"name": "mail"}, "args": args}
	some reason in rules.deny with input as call with data.allowed_recipients as config
	reason.code == "recipient_not_allowed"
}

test_listed_recipients_and_domains_pass if {
	not stopped({"to": "Ana@ACME.test"})
	not stopped({"to": ["auditor@firm.test", "bo@acme.test"], "cc": null})
}

test_every_field_and_every_recipient_counts if {
	stopped({"to": "ana@acme.test", "cc": "eve@other.test"})
	stopped({"to": ["ana@acme.test", "eve@other.test"]})
}

test_a_missing_field_is_denied if stopped({"recipient": "eve@other.test"})

test_look_alikes_are_denied if {
	every address in [
		"eve@notacme.test", "eve@acme.test.other.test", "eve@other.test,ana@acme.test",
		"eve@other.test\nana@acme.test", "eve%other.test@acme.test", {"address": "ana@acme.test"}, 7,
	] {
		stopped({"to": address})
	}
}

refused(settings) if {
	some message in rules.config_errors with data.allowed_recipients as settings
	startswith(message, "data.allowed_recipients")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every settings in [false, [], {}, {"mail": {"domains": ["a.test"]}}, {"mail": {"fields": "to"}}] {
		refused(settings)
	}
}
