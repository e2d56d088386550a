package counterfoil.plan_test

import data.counterfoil.plan

planned(retry, rules) := found if {
	found := plan.chosen with input as {"tool": {"retry": retry, "max_attempts": 5}} with data.rules as rules
}

test_the_contract_says_how_far_the_runtime_may_go if {
	planned("idempotent", {}).on_uncertain == "resend"
	planned("idempotent_with_key", {}).on_uncertain == "resend"
	planned("reconcile", {}).on_uncertain == "reconcile"
	planned("never", {}).on_uncertain == "person"
}

test_a_rule_can_ask_for_more_caution if planned("idempotent", {"on_uncertain": "person"}).on_uncertain == "person"

test_a_rule_cannot_ask_for_less if {
	planned("never", {"on_uncertain": "reconcile"}).on_uncertain == "person"
	planned("reconcile", {"on_uncertain": "resend"}).on_uncertain == "reconcile"
}

test_attempts_go_down_and_up if {
	planned("never", {"max_attempts": 1}).max_attempts == 1
	planned("never", {"max_attempts": 50}).max_attempts == 50
}

test_back_off_never_starts_over_its_limit if {
	planned("never", {"backoff_max": 0}).backoff_initial == 0
	planned("never", {"backoff_initial": 60}).backoff_max == 60
}

test_an_operator_is_always_needed_to_resolve if {
	planned("never", {"resolver_roles": {"treasury"}}).resolver_roles == {"operator", "treasury"}
}
