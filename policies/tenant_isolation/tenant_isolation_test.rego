package tenant_isolation_test

import data.rules

config := {"tools": {"pay": "resource.owner.tenant", "find": "args.tenant"}, "shared": ["rates"]}

barred(tool, tenant, args, resource) if {
	call := {"tool": {"name": tool}, "principal": {"tenant": tenant}, "args": args, "resource": resource}
	some reason in rules.deny with input as call with data.tenant_isolation as config
	reason.code == "not_authorized"
}

test_ones_own_tenant_passes if {
	not barred("pay", "acme", {}, {"owner": {"tenant": "acme"}})
	not barred("find", "acme", {"tenant": "acme"}, null)
}

test_another_tenant_is_denied if barred("pay", "acme", {"tenant": "acme"}, {"owner": {"tenant": "zed"}})

test_a_record_with_no_tenant_is_denied if barred("pay", "acme", {}, null)

test_no_tenant_does_not_match_no_tenant if barred("find", null, {"tenant": null}, null)

test_an_unlisted_tool_is_denied if barred("new", "acme", {"tenant": "acme"}, null)

test_shared_tools_pass if {
	not barred("rates", null, {}, null)
	not barred("result_read", null, {}, null)
}

refused(settings) if {
	some message in rules.config_errors with data.tenant_isolation as settings
	startswith(message, "data.tenant_isolation")
}

test_a_sound_configuration_is_accepted if not refused(config)

test_a_wrong_configuration_is_refused if {
	every settings in [false, [], {}, {"tools": {"pay": "tenant"}}] {
		refused(settings)
	}
}
