"""Counting votes: each person fills at most one seat, whatever roles they hold."""

from collections import Counter
from collections.abc import Iterable, Sequence

from counterfoil.core.decision import Requirement
from counterfoil.core.items import Item
from counterfoil.core.principal import UNVERIFIED, Principal


def roles_for(item: Item, requirement: Requirement) -> list[str]:
    if requirement.escalate_to and requirement.role in item.escalated:
        return [requirement.role, requirement.escalate_to]
    return [requirement.role]


def objection(item: Item, requirement: Requirement, who: Principal) -> str | None:
    """Why this person's vote cannot count for this requirement, if it cannot."""
    if set(roles := roles_for(item, requirement)).isdisjoint(who.roles):
        return f"it needs the role {' or '.join(roles)}"
    if who.person in map(str.casefold, requirement.exclude):
        return f"policy excludes {who.id} from approving it"
    if requirement.verified and who.via in UNVERIFIED:
        return "policy needs a verified identity: use single sign-on or a bearer token"
    return None


def seat(item: Item, voters: Sequence[Principal] | None = None) -> list[tuple[Principal, str]]:
    """Give as many voters as possible a role to count for, moving earlier ones where that makes room."""
    voters = [vote.by for vote in item.votes] if voters is None else voters
    seats = [need for need in item.requirements for _ in range(min(need.quorum, len(voters)))]
    taken: dict[int, Principal] = {}

    def place(voter: Principal, tried: set[int]) -> bool:
        for index, need in enumerate(seats):
            if index not in tried and not objection(item, need, voter):
                tried.add(index)
                if index not in taken or place(taken[index], tried):
                    taken[index] = voter
                    return True
        return False

    for voter in voters:
        place(voter, set())
    return [(voter, seats[index].role) for index, voter in sorted(taken.items())]


def counts(item: Item) -> Counter[str]:
    return Counter(role for _, role in seat(item))


def unmet(item: Item) -> list[Requirement]:
    filled = counts(item)
    return [need for need in item.requirements if filled[need.role] < need.quorum]


def open_to(item: Item) -> str | None:
    """For queries: a line `role:NAME` for each role that can add a vote, and `not:ID` for each who cannot."""
    if item.kind != "approval" or item.state != "open":
        return None
    voters = [vote.by for vote in item.votes]
    seated = len(seat(item))
    lines = [f"not:{person}" for person in (*item.makers, *(who.person for who in voters))]
    for role in sorted({role for need in item.requirements for role in roles_for(item, need)}):
        anyone = Principal.model_construct(id="", roles=(role,), via="")
        if len(seat(item, [*voters, anyone])) > seated:
            lines += [f"role:{role}", *(f"role:{role}\t{bar}" for bar in _bars(item, role))]
    return "\n".join(["", *lines, ""])


def _bars(item: Item, role: str) -> list[str]:
    """What keeps someone with this role from all its seats: `not:ID`, or not being `verified`."""
    needs = [need for need in item.requirements if role in roles_for(item, need)]
    excluded = set.intersection(*({name.casefold() for name in need.exclude} for need in needs))
    bars = [f"not:{name}" for name in sorted(excluded) if name.isprintable()]  # no other is a person's id
    return [*bars, "verified"] if all(need.verified for need in needs) else bars


def expires_at(item: Item) -> float | None:
    return min((item.opened_at + need.expires for need in unmet(item)), default=item.confirm_by)


def tighten(earlier: Iterable[Requirement], latest: Iterable[Requirement]) -> list[Requirement]:
    """Today's requirements, but never less than an item has already asked for."""
    merged = {need.role: need for need in earlier}
    for need in latest:
        old = merged.get(need.role, need)
        merged[need.role] = need.model_copy(
            update={
                "quorum": max(old.quorum, need.quorum),
                "expires": min(old.expires, need.expires),
                "verified": old.verified or need.verified,
                "exclude": tuple(sorted({*old.exclude, *need.exclude})),
                "reasons": tuple(sorted({*old.reasons, *need.reasons})),
            }
        )
    return list(merged.values())
