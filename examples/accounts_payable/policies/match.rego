# The three-way match, on the books' own figures and not on the model's.
package rules

deny contains {"code": "no_match", "message": "The invoice, its order and the goods received do not agree."} if {
	input.tool.ledger == "payments"
	not three_way_match
}

three_way_match if {
	input.args.amount_minor == input.resource.billed_minor
	input.resource.billed_minor == input.resource.ordered_minor
	input.resource.billed_minor == input.resource.received_minor
}
