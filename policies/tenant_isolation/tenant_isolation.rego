# A call may touch only the principal's own tenant. A tool that the configuration leaves out is denied.
package rules

deny contains {"code": "not_authorized", "message": "That is not known to belong to your tenant."} if {
	not tenant_isolation_shared
	not tenant_isolation_own
}

tenant_isolation_shared if input.tool.name in object.get(data.tenant_isolation, "shared", [])

# Every agent has this built-in, which pages through the run's own results.
tenant_isolation_shared if input.tool.name == "result_read"

tenant_isolation_own if {
	is_string(input.principal.tenant)
	path := split(data.tenant_isolation.tools[input.tool.name], ".")
	object.get({"args": input.args, "resource": input.resource}, path, null) == input.principal.tenant
}

config_errors contains "data.tenant_isolation is not set" if not data.tenant_isolation

config_errors contains sprintf("data.tenant_isolation: %s", [problem.error]) if {
	some problem in json.match_schema(json.marshal(data.tenant_isolation), tenant_isolation_schema)[1]
}

tenant_isolation_schema := {
	"type": "object",
	"required": ["tools"],
	"additionalProperties": false,
	"properties": {
		"tools": {"type": "object", "additionalProperties": {"type": "string", "pattern": `^(args|resource)\..`}},
		"shared": {"type": "array", "items": {"type": "string"}},
	},
}
