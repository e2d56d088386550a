# No payment soon after a change of the party's bank details, and nobody who had a hand in the change approves.
package rules

deny contains {"code": "bank_details_changed", "message": message} if {
	some change in bank_change_changes
	change.settled == true
	hours := object.get(data.bank_change, "hours", 48)
	input.now - change.at < (hours * 3600) * 1000000000
	message := sprintf("This party's bank details were changed in the last %v hours, so it cannot be paid yet.", [hours])
}

deny contains {"code": "bank_details_changed", "message": "A change of this party's bank details is under way."} if {
	some change in bank_change_changes
	change.settled != true
}

# A change with no party could never be matched with a payment, nor a payment with a change.
deny contains {"code": "party_unknown", "message": "With no party, bank details cannot be checked."} if {
	input.tool.name in array.concat(data.bank_change.payments, data.bank_change.changes)
	not bank_change_has_party
}

exclude_approvers contains person if {
	some change in bank_change_changes
	some person in change.people
}

bank_change_has_party if is_string(input.party)

# The tools are named by a path into the data, so that only their writes are looked up.
bank_change_changes contains change if {
	input.tool.name in data.bank_change.payments
	some index, _ in data.bank_change.changes
	change := input.latest[data.bank_change.changes[index]]
}

config_errors contains "data.bank_change is not set" if not data.bank_change

config_errors contains sprintf("data.bank_change: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.bank_change), bank_change_schema)[1]
}

bank_change_schema := {
	"type": "object",
	"required": ["payments", "changes"],
	"additionalProperties": false,
	"properties": {
		"payments": {"type": "array", "minItems": 1, "items": {"type": "string"}},
		"changes": {"type": "array", "minItems": 1, "items": {"type": "string"}},
		"hours": {"type": "integer", "minimum": 0},
	},
}
