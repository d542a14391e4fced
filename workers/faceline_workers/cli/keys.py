"""`keys`."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from faceline.errors import InvalidInputError
from faceline_workers.cli import options as opt

DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def create_key(
    role: Annotated[str, typer.Option(help="read, submit, curate or admin.")],
    expires: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="A duration such as 90d or 12h, or an ISO 8601 date or time."),
    ] = None,
    description: Annotated[str, typer.Option(help="Who or what uses the key.")] = "",
    as_json: opt.Json = False,
) -> None:
    """Create an API key and print it, once. With --collection, it works only there."""
    from faceline.access import parse_role
    from faceline_workers.cli.display import err, print_json

    client = opt.create_client()
    created = client.keys.create(
        parse_role(role),
        collection=client.settings.collection,
        expires=parse_expiry(expires) if expires else None,
        description=description,
    )
    if as_json:
        return print_json(created)
    print(created.key)
    scope = f"collection {created.collection}" if created.collection else "every collection"
    return err.print(
        f"Created key {created.id}: {created.role} in {scope}. Store it now: it is not shown again."
    )


def list_keys(as_json: opt.Json = False) -> None:
    """List the API keys, without their secrets."""
    from faceline_workers.cli.display import print_json, print_table

    keys = opt.create_client().keys.list()
    if as_json:
        return print_json(keys)
    rows = (
        (
            key.id,
            key.role,
            key.collection or "(all)",
            _format_time(key.created),
            _format_time(key.expires),
            key.description,
        )
        for key in keys
    )
    columns = ("id", "role", "collection", "created", "expires", "description")
    return print_table(columns, rows, "There are no keys; see `faceline keys create --help`.")


def revoke_key(key_id: Annotated[str, typer.Argument(metavar="ID")], _: opt.IgnoredYes = False) -> None:
    """Revoke an API key and its console sessions."""
    from faceline_workers.cli.display import err

    opt.create_client().keys.revoke(key_id)
    err.print(f"Revoked key {key_id}.")


def parse_expiry(text: str) -> datetime:
    """A time without a zone is local time."""
    try:
        if match := re.fullmatch(r"([0-9]+)([smhd])", text):
            return datetime.now(UTC) + timedelta(**{DURATION_UNITS[match[2]]: int(match[1])})
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"--expires takes a duration such as 90d or a date such as 2030-12-31, not {text!r}."
        ) from None


def _format_time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else "never"


COMMANDS: opt.CommandTable = {"create": create_key, "list": list_keys, "revoke": revoke_key}
