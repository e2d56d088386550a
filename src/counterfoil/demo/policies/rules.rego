package rules

deny contains {"code": "not_authorized", "message": "That order is another customer's."} if {
	input.tool.name == "order_refund"
	not own_order # so a missing field denies too
}

own_order if input.resource.customer == input.principal.id
