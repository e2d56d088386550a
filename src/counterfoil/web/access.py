"""Who is asking, and what they may see. What they may not see answers as if it did not exist."""

import hmac
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from counterfoil.core.calls import Call
from counterfoil.core.errors import NotFound
from counterfoil.core.items import Item
from counterfoil.core.principal import LINK, Principal
from counterfoil.store import listing
from counterfoil.store.listing import Viewer
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.web import credentials
from counterfoil.web.paths import is_loopback, run_id_in
from counterfoil.web.site import Here, Site


class NotSignedIn(Exception):
    pass


async def identify(site: Site, kind: credentials.Kind, secret: str | None) -> Viewer:
    def look(tx: RunTransaction) -> Principal | None:
        who = credentials.holder(tx, kind, secret or "")
        if who and site.rules:  # on every request, as a worker with new rules can start at any time
            site.rules.check(tx)
        return who

    who = await site.client.db.read(look) if secret else None
    if who is None or (who.via == LINK and site.settings.oidc_issuer):
        raise NotSignedIn
    return Viewer(who, await site.policy.visibility(who), site.client.settings.task_queue)


_bearer = HTTPBearer(auto_error=False, description="From `counterfoil token create`.")
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


async def token_holder(site: Here, bearer: Bearer) -> Viewer:
    return await identify(site, "token", bearer.credentials if bearer else None)


async def token_owner(site: Here, bearer: Bearer) -> Principal:
    """For a route that shows callers only what is their own, and so need not ask policy what they see."""
    secret = bearer.credentials if bearer else ""
    who = await site.client.db.read_briefly(lambda tx: credentials.holder(tx, "token", secret))
    if who is None:
        raise NotSignedIn
    return who


async def signed_in(request: Request, site: Here) -> Viewer:
    """A person in a browser. Whatever is not a GET must come from one of our own forms."""
    session = request.cookies.get(site.cookie("session"), "")
    viewer = await identify(site, "session", session)
    request.state.who = viewer.who
    request.state.csrf = hmac.digest(session.encode(), b"csrf", "sha256").hex()
    if request.method != "GET":
        require_own_origin(request, site)
        sent = str((await request.form()).get("csrf"))
        if not hmac.compare_digest(sent.encode(errors="replace"), request.state.csrf.encode()):
            raise HTTPException(403, "This form is out of date, so nothing was done. Reload the page.")
    return viewer


async def either(request: Request, site: Here, bearer: Bearer) -> Viewer:
    """For routes that change nothing, and so need no proof of where a request came from."""
    if bearer:
        return await token_holder(site, bearer)
    return await identify(site, "session", request.cookies.get(site.cookie("session")))


def require_own_origin(request: Request, site: Site) -> None:
    origin, asked = request.headers.get("origin"), f"http://{request.headers.get('host')}"
    if origin not in (None, site.url) and not (origin == asked and not site.secure and is_loopback(asked)):
        raise HTTPException(403, f"A browser may send this only from {site.url} (COUNTERFOIL_WEB_URL).")


Caller = Annotated[Viewer, Depends(token_holder)]
TokenOwner = Annotated[Principal, Depends(token_owner)]
Person = Annotated[Viewer, Depends(signed_in)]


async def _run_id(run_id: Annotated[str, Path(description="Percent-encoded, slashes too.")]) -> str:
    return run_id_in(run_id)


async def _item_id(item_id: Annotated[str, Path(description="As listed: it names the revision.")]) -> str:
    return unquote(item_id)


RunId = Annotated[str, Depends(_run_id)]
ItemId = Annotated[str, Depends(_item_id)]


def open_run(tx: RunTransaction, viewer: Viewer, run_id: str) -> RunTransaction:
    if not listing.may_see(tx, viewer, run_id):
        raise NotFound("There is no such run, or it is not one that you may see.")
    return tx.open(run_id)


def find_call(tx: RunTransaction, viewer: Viewer, call_id: str) -> Call:
    call = tx.get(Call, call_id) if call_id.isprintable() else None
    if call is None or not listing.may_see(tx, viewer, call.run_id):
        raise NotFound("There is no such call, or it is not one that you may see.")
    return call


def find_item(tx: RunTransaction, viewer: Viewer, reference: str) -> Item:
    item = tx.get(Item, reference.partition(".")[0])
    if item is None or not listing.may_see(tx, viewer, item.run_id):
        raise NotFound("There is no such item, or it is not one that you may see.")
    return item


async def require_run(site: Site, viewer: Viewer, run_id: str) -> None:
    await site.client.db.read(lambda tx: open_run(tx, viewer, run_id))


async def require_call(site: Site, viewer: Viewer, call_id: str) -> Call:
    return await site.client.db.read(lambda tx: find_call(tx, viewer, call_id))


async def require_item(site: Site, viewer: Viewer, reference: str) -> Item:
    return await site.client.db.read(lambda tx: find_item(tx, viewer, reference))
