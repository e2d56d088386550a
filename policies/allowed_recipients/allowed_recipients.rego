# A tool may send only to listed recipients, or to plain addresses at listed domains.
package rules

deny contains {"code": "recipient_not_allowed", "message": sprintf("%s is not an allowed recipient.", [field])} if {
	config := data.allowed_recipients[input.tool.name]
	some field in array.concat(config.fields, object.get(config, "optional_fields", []))
	value := object.get(input.args, split(field, "."), null)
	not allowed_recipients_pass(config, field, value)
}

allowed_recipients_pass(config, field, null) if field in config.optional_fields

allowed_recipients_pass(config, _, value) if allowed_recipients_listed(config, value)

allowed_recipients_pass(config, _, value) if {
	is_array(value)
	every recipient in value {
		allowed_recipients_listed(config, recipient)
	}
}

allowed_recipients_listed(config, recipient) if recipient in config.recipients

# One bare address, so that a second cannot ride along in a list, a display name or a route.
allowed_recipients_listed(config, recipient) if {
	is_string(recipient)
	regex.match(`^[A-Za-z0-9._+'-]+@[A-Za-z0-9.-]+$`, recipient)
	some domain in config.domains
	endswith(lower(recipient), concat("", ["@", lower(domain)]))
}

config_errors contains "data.allowed_recipients is not set" if not data.allowed_recipients

config_errors contains sprintf("data.allowed_recipients: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.allowed_recipients), allowed_recipients_schema)[1]
}

allowed_recipients_schema := {"type": "object", "minProperties": 1, "additionalProperties": {
	"type": "object",
	"required": ["fields"],
	"propertyNames": {"enum": ["fields", "optional_fields", "recipients", "domains"]},
	"additionalProperties": {"type": "array", "minItems": 1, "items": {"type": "string", "minLength": 1}},
}}
