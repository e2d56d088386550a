package rules

deny contains {"code": "not_authorized", "message": "That record is closed."} if {
	input.tool.name == "record_put"
	input.args.record_id == "rec_closed"
}
