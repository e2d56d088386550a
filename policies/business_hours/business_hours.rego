# Outside business hours, writes are denied or, if a role is named, need its approval.
package rules

deny contains {"code": "outside_business_hours", "message": business_hours_message} if {
	business_hours_closed
	not "role" in object.keys(data.business_hours)
}

require_approval contains {"role": role, "reason": business_hours_message} if {
	business_hours_closed
	role := object.get(data.business_hours, "role", null)
	role != null
}

business_hours_message := "It is outside business hours."

business_hours_closed if {
	input.tool.side_effect != "read"
	not business_hours_exempt
	not business_hours_open
}

business_hours_exempt if input.tool.name in object.get(data.business_hours, "exempt", [])

business_hours_open if {
	now := [input.now, data.business_hours.time_zone]
	time.weekday(now) in data.business_hours.days
	not sprintf("%04d-%02d-%02d", time.date(now)) in object.get(data.business_hours, "holidays", [])
	clock := sprintf("%02d:%02d", array.slice(time.clock(now), 0, 2))
	clock >= data.business_hours.from
	clock < data.business_hours.until
}

config_errors contains "data.business_hours is not set" if not data.business_hours

config_errors contains sprintf("data.business_hours: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.business_hours), business_hours_schema)[1]
}

config_errors contains "data.business_hours: from must be earlier than until" if {
	data.business_hours.from >= data.business_hours.until
}

config_errors contains "data.business_hours: time_zone is not a known zone" if not business_hours_zone_known

business_hours_zone_known if time.weekday([0, data.business_hours.time_zone])

business_hours_schema := {
	"type": "object",
	"required": ["time_zone", "days", "from", "until"],
	"additionalProperties": false,
	"properties": {
		"time_zone": {"type": "string", "minLength": 1, "not": {"const": "Local"}},
		"days": {"type": "array", "minItems": 1, "items": {"enum": [
			"Monday", "Tuesday", "Wednesday", "Thursday",
			"Friday", "Saturday", "Sunday",
		]}},
		"from": {"type": "string", "pattern": `^([01]\d|2[0-3]):[0-5]\d$`},
		"until": {"type": "string", "pattern": `^(([01]\d|2[0-3]):[0-5]\d|24:00)$`},
		"holidays": {"type": "array", "items": {"type": "string", "format": "date"}},
		"exempt": {"type": "array", "items": {"type": "string"}},
		"role": {"type": "string", "minLength": 1},
	},
}
