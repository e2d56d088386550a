package rules

deny contains {"code": "business_rule_failed", "message": "The smoke test pays at most 100 cents."} if {
	input.tool.name == "pretend_to_pay"
	not within_limit
}

within_limit if input.args.amount_cents <= 100
