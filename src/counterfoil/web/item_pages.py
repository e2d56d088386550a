"""The inbox, an item, and the forms that decide on it."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from counterfoil.client import Client, Receipt
from counterfoil.client.views import item_view, open_items
from counterfoil.core.calls import Call
from counterfoil.core.errors import Refused
from counterfoil.core.items import VERBS, Action, Item, Note, Verb
from counterfoil.core.principal import Principal
from counterfoil.ledger import actions
from counterfoil.store.listing import Viewer
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.web import files
from counterfoil.web.access import ItemId, Person, find_item, require_item
from counterfoil.web.edits import edits_in, typed_json
from counterfoil.web.lists import ItemFilter, page_of_items
from counterfoil.web.paths import item_path
from counterfoil.web.render import page, refused, see, typed_in
from counterfoil.web.site import Here

router = APIRouter(include_in_schema=False)

Form = Verb | Literal["edit"]


@router.get("/")
async def inbox(
    request: Request, site: Here, viewer: Person, wanted: Annotated[ItemFilter, Query()]
) -> Response:
    found = await site.client.db.read(lambda tx: page_of_items(tx, viewer, wanted))
    return page(request, "inbox.html", wanted=wanted, found=found)


@router.get("/items/{item_id}")
async def show(request: Request, site: Here, viewer: Person, item_id: ItemId, decision: str = "") -> Response:
    facts = await site.client.db.read(lambda tx: _facts(tx, viewer, item_id, decision))
    return page(request, "item.html", **facts)


@router.post("/items/{item_id}/{form}")
async def decide(request: Request, site: Here, viewer: Person, item_id: ItemId, form: Form) -> Response:
    item, typed = await require_item(site, viewer, item_id), await typed_in(request)
    try:
        receipt = await _submit(site.client, viewer.who, item, item_id, form, typed)
    except Refused as refusal:
        facts = await site.client.db.read(lambda tx: _facts(tx, viewer, item_id, ""))
        if facts["item"].id != item_id:  # edits to one revision are not offered for the next
            typed = {"reason": typed.get("reason", "")}
        return refused(request, "item.html", refusal, typed | {"form": form}, **facts)
    return see(f"{item_path(item_id)}?decision={receipt.id}")


async def _submit(
    client: Client, by: Principal, item: Item, seen: str, form: Form, typed: dict[str, str]
) -> Receipt:
    """`seen` names the revision that the form showed, which may no longer be the item's."""
    reason = typed.get("reason", "").strip()
    match form:
        case "approve":
            return await client.approve(seen, by=by, reason=reason)
        case "edit":
            if seen != item.reference:
                raise Refused("This item changed while you were editing it. Look at it again.")
            return await client.approve(seen, by=by, reason=reason, edits=edits_in(typed, item.args))
        case "confirm":
            return await client.confirm(seen, by=by)
        case "reject":
            return await client.reject(seen, by=by, reason=reason)
        case "answer":
            return await client.answer(seen, typed.get("answer", ""), by=by)
        case "retry":
            return await client.retry(seen, by=by, reason=reason)
        case "resolve":
            if typed.get("applied") not in ("yes", "no"):
                raise Refused("Say whether the call was applied.")
            result = typed_json(typed.get("result", "").strip() or "null", "The result")
            return await client.resolve(
                seen, applied=typed["applied"] == "yes", reason=reason, result=result, by=by
            )


def _facts(tx: RunTransaction, viewer: Viewer, reference: str, decision_id: str) -> dict[str, Any]:
    item, who = find_item(tx, viewer, reference), viewer.who
    tx.open(item.run_id)
    decision = tx.get(Action, decision_id)
    if decision and (decision.item_id, decision.by.person) != (item.id, who.person):
        decision = None
    call = tx.get(Call, item.subject)
    following = open_items(tx, who=who, viewer=viewer, limit=2) if decision else []
    return {
        "item": item_view(tx, item, viewer),
        "side_effect": call.side_effect if call else None,
        "edited_by": call.edited_by if call else [],
        "objections": {verb: _objection(tx, item, who, verb) for verb in VERBS[item.kind]},
        "decision": decision,
        **files.beside(tx, item),
        "following": next((other.reference for other in following if other.id != item.id), None),
    }


def _objection(tx: RunTransaction, item: Item, who: Principal, verb: Verb) -> str | None:
    """Put a well-formed decision to the judge, so that a page offers only what would be accepted."""
    trial = Action(
        id="",
        verb=verb,
        run_id=item.run_id,
        item_id=item.id,
        revision=item.revision,
        digest=item.digest,
        by=who,
        at=tx.now,
        note=Note(reason="-", answer="-", applied=True),
    )
    try:
        actions.judge(tx, trial)
    except Refused as refusal:
        return str(refusal)
    return None
