# Who may ask this OPA what. Nobody may change its rules or data, with or without the token.
package system.authz

# METADATA
# entrypoint: true
default allow := false

allow if {
	input.method == "GET"
	input.path == ["health"]
}

allow if {
	input.method == "POST"
	array.slice(input.path, 0, 3) == ["v1", "data", "counterfoil"]
	token := opa.runtime().env.COUNTERFOIL_OPA_TOKEN
	token != ""
	crypto.hmac.equal(input.identity, token)
}
