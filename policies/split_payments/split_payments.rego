# Holds a day's payments to one party, taken together, to the thresholds in the tool's contract.
package rules

import data.counterfoil.money

require_approval contains object.union(terms, {"reason": reason}) if {
	split_payments_applies
	input.usage.party.day.calls > 0
	is_number(input.usage.party.day.total)
	some tier in split_payments_tiers
	limit := money.limit(tier.above)
	input.usage.party.day.total > limit
	terms := {key: value | some key, value in tier; key != "above"; value != null}
	reason := sprintf("With the last 24 hours' payments to this party, the total is over %s.", [money.text(limit)])
}

# Without a party, the earlier payments could add up to anything.
require_approval contains {"role": tier.role, "quorum": tier.quorum, "reason": "The party is not known."} if {
	split_payments_applies
	not input.usage.party.day
	some tier in split_payments_tiers
}

require_approval contains {"reason": "The tool has no threshold to hold split payments to."} if {
	split_payments_applies
	count(split_payments_tiers) == 0
}

split_payments_applies if {
	not split_payments_undoing
	some name in object.filter(input.tool, ["name", "ledger"])
	name in data.split_payments.tools
}

split_payments_undoing if is_string(input.call.undoes)

split_payments_tiers contains tier if {
	some tier in input.tool.approval
	tier.above != null
}

config_errors contains "data.split_payments is not set" if not data.split_payments

config_errors contains sprintf("data.split_payments: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.split_payments), split_payments_schema)[1]
}

split_payments_schema := {
	"type": "object",
	"required": ["tools"],
	"additionalProperties": false,
	"properties": {"tools": {"type": "array", "minItems": 1, "items": {"type": "string"}}},
}
