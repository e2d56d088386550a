# The three-way match, on the books' own figures and not on the model's.
package rules

deny contains {"code": "no_match", "message": "The invoice, its order and the goods received do not agree."} if {
	input.tool.name == "invoice_pay"
	not three_way_match
}

three_way_match if {
	input.args.amount_cents == input.resource.billed_cents
	input.resource.billed_cents == input.resource.ordered_cents
	input.resource.billed_cents == input.resource.received_cents
}
