"""Handing on a request whose body has already been read."""

from starlette.types import Message, Receive


def replay(body: bytes, receive: Receive) -> Receive:
    """Give the body that has been read once more, and then whatever follows it, such as a disconnect."""
    unread = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
