package rules

deny contains {"code": "business_rule_failed", "message": "A disputed invoice is not paid."} if {
	input.tool.name == "invoice_pay"
	not undisputed # so a missing field denies too
}

undisputed if input.resource.disputed == false
