# Caps what a tool or a ledger may do in any 24 hours: in all, or for one tenant, principal or party.
package rules

import data.counterfoil.money

deny contains {"code": "daily_cap", "message": message} if {
	not daily_caps_undoing
	some name, scopes in data.daily_caps
	daily_caps_covers(name)
	some scope, cap in scopes
	some measure, limit in cap
	not daily_caps_within(scope, measure, limit)
	message := daily_caps_message(scope, measure, limit)
}

daily_caps_undoing if is_string(input.call.undoes)

daily_caps_covers(name) if name in object.filter(input.tool, ["name", "ledger"])

daily_caps_within(scope, "calls", limit) if input.usage[scope].day.calls + 1 <= limit

daily_caps_within(scope, "amount", limit) if {
	is_number(input.usage[scope].day.total)
	input.usage[scope].day.total <= money.limit(limit)
}

daily_caps_message(scope, measure, limit) := message if {
	cap := daily_caps_text(measure, limit)
	message := sprintf("It would pass the daily cap of %v on the %s's %s.", [cap, scope, measure])
} else := sprintf("The daily cap on the %s's amount allows nothing in %s.", [scope, money.currency])

daily_caps_text("calls", limit) := limit

daily_caps_text("amount", limit) := money.text(money.limit(limit))

config_errors contains "data.daily_caps is not set" if not data.daily_caps

config_errors contains sprintf("data.daily_caps: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.daily_caps), daily_caps_schema)[1]
}

daily_caps_schema := {"type": "object", "minProperties": 1, "additionalProperties": {
	"type": "object",
	"minProperties": 1,
	"propertyNames": {"enum": ["tool", "tenant", "principal", "party"]},
	"additionalProperties": {
		"type": "object",
		"minProperties": 1,
		"propertyNames": {"enum": ["amount", "calls"]},
		"properties": {
			"calls": {"type": "number", "minimum": 0},
			"amount": {
				"type": ["number", "object"],
				"minimum": 0,
				"minProperties": 1,
				"additionalProperties": {"type": "number", "minimum": 0},
			},
		},
	},
}}
