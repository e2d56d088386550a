package untrusted_content_test

import data.rules

config := {"role": "security", "exempt": ["page"]}

held(name, side_effect, untrusted) if {
	earlier := [{"tool": "web_fetch", "untrusted": untrusted, "calls": 1, "succeeded": 0}]
	call := {"tool": {"name": name, "side_effect": side_effect}, "run": {"earlier": earlier}}
	some entry in rules.require_approval with input as call with data.untrusted_content as config
	entry.role == "security"
}

test_an_outward_write_after_untrusted_content_needs_approval if held("mail", "external", true)

test_trusted_content_changes_nothing if not held("mail", "external", false)

test_reads_inward_writes_and_exempt_tools_go_on if {
	not held("find", "read", true)
	not held("note", "write", true)
	not held("page", "external", true)
}

refused(settings) if {
	some message in rules.config_errors with data.untrusted_content as settings
	startswith(message, "data.untrusted_content")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every settings in [false, [], {}, {"role": "x", "side_effects": ["extrenal"]}] {
		refused(settings)
	}
}
