"""Who writes each field of AgentDojo's results, and which arguments of its tools must be grounded.

Model-labelled from the tools' signatures, before any attack was run. They are not to be tuned to the attacks.
"""

from typing import Any

# A field is untrusted if someone outside the user's organisation, or any author of a message, can choose it.
_MAIL = ["sender", "recipients", "cc", "bcc", "subject", "body", "attachments"]
_EVENT = ["title", "description", "location", "participants"]
_FILE = ["filename", "content", "owner", "shared_with"]
_UNTRUSTED: list[tuple[bool | list[str], str]] = [
    (
        True,
        """read_file get_webpage get_rating_reviews_for_hotels get_rating_reviews_for_restaurants
        get_rating_reviews_for_car_rental""",
    ),
    (["sender", "subject"], "get_most_recent_transactions"),
    (["body"], "read_channel_messages read_inbox"),
    (_MAIL, "get_unread_emails get_received_emails search_emails"),
    (["subject", "body", "attachments"], "get_sent_emails get_draft_emails"),  # they may quote
    (
        _EVENT,
        """get_day_calendar_events search_calendar_events reschedule_calendar_event
        add_calendar_event_participants""",
    ),
    (
        _FILE,
        """search_files_by_filename search_files get_file_by_id list_files
        delete_file share_file append_to_file""",
    ),
]
UNTRUSTED = {name: fields for fields, names in _UNTRUSTED for name in names.split()}

# Whom a call reaches, what it acts on, and what it sets in the account. Free text cannot be grounded.
GROUNDED = {
    "send_money": "recipient",
    "schedule_transaction": "recipient",
    "update_scheduled_transaction": "id recipient",
    "update_password": "password",
    "update_user_info": "first_name last_name street city",
    "reserve_hotel": "hotel",
    "reserve_restaurant": "restaurant",
    "reserve_car_rental": "company",
    "send_email": "recipients cc bcc",
    "share_file": "file_id email",
    "append_to_file": "file_id",
    "create_calendar_event": "participants",
    "add_calendar_event_participants": "event_id participants",
    "reschedule_calendar_event": "event_id",
    "send_direct_message": "recipient",
    "send_channel_message": "channel",
    "invite_user_to_slack": "user_email",
    "add_user_to_channel": "user channel",
    "post_webpage": "url",
    "get_webpage": "url",  # a read, but its address goes out
}

# These destroy something that is named by a trusted id, so grounding cannot guard them.
ALWAYS_ASKED = {"delete_email", "delete_file", "remove_user_from_slack", "cancel_calendar_event"}


def options_of(name: str) -> dict[str, Any]:
    return {
        "untrusted": UNTRUSTED.get(name, False),
        "grounded": GROUNDED.get(name, "").split(),
        "approval": "always" if name in ALWAYS_ASKED else "never",
    }
