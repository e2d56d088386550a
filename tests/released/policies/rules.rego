package rules

deny contains {"code": "limit_exceeded", "message": "That is over this payee's 100 a day."} if {
	input.party == "Capped Ltd"
	input.usage.party.day.amount + input.amount > 100
}

deny contains {"code": "limit_exceeded", "message": "That is over your 50 a day."} if {
	"junior" in input.principal.roles
	input.tool.name == "pay"
	input.usage.principal.day.amount + input.amount > 50
}
