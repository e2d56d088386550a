# Once a run has read untrusted content, which may carry instructions, its outward writes need approval.
package rules

require_approval contains {"role": data.untrusted_content.role, "reason": reason} if {
	input.tool.side_effect in untrusted_content_outward
	not untrusted_content_exempt

	# A call that failed counts too: its error can quote the content.
	some earlier in input.run.earlier
	earlier.untrusted
	reason := sprintf("The run has read untrusted content, from %s.", [earlier.tool])
}

untrusted_content_outward := object.get(data.untrusted_content, "side_effects", [
	"external",
	"financial",
	"destructive",
])

untrusted_content_exempt if input.tool.name in object.get(data.untrusted_content, "exempt", [])

config_errors contains "data.untrusted_content is not set" if not data.untrusted_content

config_errors contains sprintf("data.untrusted_content: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.untrusted_content), untrusted_content_schema)[1]
}

untrusted_content_schema := {
	"type": "object",
	"required": ["role"],
	"additionalProperties": false,
	"properties": {
		"role": {"type": "string", "minLength": 1},
		"side_effects": {
			"type": "array",
			"minItems": 1,
			"items": {"enum": ["read", "write", "external", "financial", "destructive"]},
		},
		"exempt": {"type": "array", "items": {"type": "string"}},
	},
}
