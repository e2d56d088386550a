# METADATA
# description: How a call is retried, and who handles it when its outcome is unknown.
package counterfoil.plan

chosen := {
	"max_attempts": max_attempts,
	"backoff_initial": min([backoff_initial, backoff_max]),
	"backoff_max": backoff_max,
	"on_uncertain": on_uncertain,
	"on_exhausted": on_exhausted,
	"resolver_roles": {role | some role in data.rules.resolver_roles} | {"operator"},
}

max_attempts := data.rules.max_attempts if {
	is_number(data.rules.max_attempts)
} else := input.tool.max_attempts

default backoff_initial := 0.5

backoff_initial := data.rules.backoff_initial

backoff_max := data.rules.backoff_max if {
	is_number(data.rules.backoff_max)
} else := max([30, backoff_initial])

default on_exhausted := "fail"

on_exhausted := data.rules.on_exhausted

# A rule can only ask for more caution than the contract does.
on_uncertain := data.rules.on_uncertain if {
	caution[data.rules.on_uncertain] > caution[by_retry[input.tool.retry]]
} else := by_retry[input.tool.retry]

caution := {"resend": 0, "reconcile": 1, "person": 2}

by_retry := {"idempotent": "resend", "idempotent_with_key": "resend", "reconcile": "reconcile", "never": "person"}
