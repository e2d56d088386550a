# Caps what a tool may do in any 24 hours: in all, for one principal or for one party.
package rules

deny contains {"code": "daily_cap", "message": message} if {
	not daily_caps_undoing
	some scope, cap in data.daily_caps[input.tool.name]
	some measure, limit in cap
	not daily_caps_within(scope, measure, limit)
	message := sprintf("It would pass the daily cap of %v on the %s's %s.", [limit, scope, measure])
}

daily_caps_undoing if is_string(input.call.undoes)

daily_caps_within(scope, "calls", limit) if input.usage[scope].day.calls + 1 <= limit

daily_caps_within(scope, "amount", limit) if {
	is_number(input.amount)
	input.usage[scope].day.amount + abs(input.amount) <= limit
}

config_errors contains "data.daily_caps is not set" if not data.daily_caps

config_errors contains sprintf("data.daily_caps: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.daily_caps), daily_caps_schema)[1]
}

daily_caps_schema := {"type": "object", "minProperties": 1, "additionalProperties": {
	"type": "object",
	"minProperties": 1,
	"propertyNames": {"enum": ["tool", "principal", "party"]},
	"additionalProperties": {
		"type": "object",
		"minProperties": 1,
		"propertyNames": {"enum": ["amount", "calls"]},
		"additionalProperties": {"type": "number", "minimum": 0},
	},
}}
