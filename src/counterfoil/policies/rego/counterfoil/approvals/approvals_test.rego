package counterfoil.approvals_test

import data.counterfoil.approvals

tiers := [
	{"above": 1000, "role": "finance", "quorum": 2, "expires": 3600, "remind_every": null},
	{"above": 100, "role": "boss", "quorum": 1, "expires": 2592000, "remind_every": 60},
]

call := {
	"tool": {"name": "pay", "approval": tiers},
	"amount": 1,
	"call": {"dry_run": false, "repeats": null, "approval_requested": false},
}

needs(changes, entries) := {need.role: need | some need in found} if {
	changed := object.union(call, changes)
	found := approvals.requirements with input as changed with data.rules.require_approval as entries
}

roles(changes) := object.keys(needs(changes, set()))

test_each_tier_starts_just_over_its_threshold if {
	roles({"amount": 100}) == set()
	roles({"amount": 100.5}) == {"boss"}
	roles({"amount": 1001}) == {"boss", "finance"}
}

test_excluding_someone_asks_for_nothing_and_holds_for_every_role if {
	roles({}) == set() with data.rules.exclude_approvers as {"mal"}
	found := needs({"amount": 1001}, set()) with data.rules.exclude_approvers as {"mal"}
	[found.boss.exclude, found.finance.exclude] == [{"mal"}, {"mal"}]
}

test_a_negative_amount_counts_by_its_size if roles({"amount": -101}) == {"boss"}

test_an_unknown_amount_is_over_every_threshold if {
	every amount in [null, true, "1", []] {
		roles({"amount": amount}) == {"boss", "finance"}
	}
}

test_a_tier_with_no_threshold_always_applies if {
	roles({"amount": 0, "tool": {"approval": [{"above": null, "role": "boss"}]}}) == {"boss"}
}

test_a_repeat_goes_to_the_lowest_tier_and_names_the_earlier_call if {
	some reason in needs({"call": {"repeats": "r/1/0"}}, set()).boss.reasons
	contains(reason, "r/1/0")
}

reason_for(kind) := concat(" ", needs({"call": {"repeats": "r/1/0", "repeat_kind": kind}}, set()).boss.reasons)

test_each_kind_of_repeat_asks_a_person_and_says_which_it_is if {
	every kind, words in {
		"identical": "already made",
		"edited": "an approver changed",
		"rejected": "a person rejected",
		"key": "business key",
		"payment": "24 hours",
	} {
		contains(reason_for(kind), words)
	}
}

test_a_look_alike_is_not_named_as_it_may_be_in_a_run_that_the_reader_cannot_see if {
	every kind in ["key", "payment"] {
		not contains(reason_for(kind), "r/1/0")
	}
}

test_a_back_ends_request_goes_to_approver_when_there_is_no_tier if {
	roles({"tool": {"approval": []}, "call": {"approval_requested": true}}) == {"approver"}
}

test_requirements_for_one_role_merge_to_the_strictest if {
	needs({}, {
		{"role": "x", "reason": "A", "quorum": 3, "expires": 90, "exclude": ["bo"], "verified": false},
		{"role": "x", "reason": "B", "expires": 60, "exclude": {"cy"}, "escalate_after": 20, "escalate_to": "y"},
		{"role": "x", "reason": "C", "verified": true, "escalate_after": 10, "escalate_to": "z"},
	}).x == {
		"role": "x", "quorum": 3, "reasons": {"A", "B", "C"}, "expires": 60, "remind_every": 86400,
		"escalate_after": 10, "escalate_to": "z", "exclude": {"bo", "cy"}, "verified": true,
	}
}

test_what_a_rule_leaves_out_does_not_change_the_contract if {
	found := needs({"amount": 1001}, {{"reason": "A"}, {"role": "finance"}})
	[found.boss.expires, count(found.boss.reasons)] == [2592000, 2]
	[found.finance.quorum, found.finance.remind_every] == [2, null]
}

met(votes, changes) if {
	need := object.union({"role": "boss", "quorum": 2, "exclude": {"Eve"}, "verified": false}, changes)
	cast := [object.union({"role": "boss", "via": "asserted"}, vote) | some vote in votes]
	approvals.met(need) with input as {"principal": {"id": "Strauß"}, "approvals": cast}
}

test_a_quorum_of_different_people_meets_it if met([{"id": "bo"}, {"id": "cy"}], {})

test_one_person_counts_once if not met([{"id": "bo"}, {"id": "BO"}], {})

test_the_requester_does_not_count if not met([{"id": "bo"}, {"id": "STRAUSS"}], {})

met_for(voter) if {
	approvals.met({"role": "boss", "quorum": 1, "exclude": set(), "verified": false}) with input as {
		"principal": {"id": "portal"},
		"run": {"on_behalf_of": "Ana"},
		"approvals": [{"id": voter, "role": "boss", "via": "token"}],
	}
}

test_neither_a_delegate_nor_the_person_whom_it_acts_for_counts if {
	met_for("bo")
	not met_for("portal")
	not met_for("ANA")
}

test_an_excluded_person_does_not_count if not met([{"id": "bo"}, {"id": "eve"}], {})

test_a_vote_counts_only_for_its_own_role if not met([{"id": "bo"}, {"id": "cy", "role": "finance"}], {})

test_a_self_asserted_identity_does_not_count_where_verified if {
	not met([{"id": "bo", "via": "oidc"}, {"id": "cy"}], {"verified": true})
	met([{"id": "bo", "via": "oidc"}, {"id": "cy", "via": "token"}], {"verified": true})
}
