"""Describes the CLI and the HTTP API without their prose.

Run by a release's interpreter, it prints that release's snapshot: `python tests/public_interface.py`.
"""

import json

from pydantic import SecretStr
from typer.main import get_command

from faceline import Client, Settings
from faceline_workers.api.app import create_app
from faceline_workers.cli.commands import app

PROSE_KEYS = {"description", "summary", "title", "tags"}


def describe_commands(command=None, path="faceline"):
    """Return the arguments and options of `command` and its subcommands, by command line."""
    command = command or get_command(app)
    parameters = {}
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [*parameter.opts, *parameter.secondary_opts]
        for name in [f"argument {arguments.index(parameter)}"] if is_argument else names:
            parameters[name] = {
                "required": parameter.required,
                "default": None if parameter.default is None else str(parameter.default),
                "is_flag": getattr(parameter, "is_flag", False),
                "is_variadic": parameter.multiple or parameter.nargs == -1,
            }
    commands = {path: parameters}
    for name, subcommand in getattr(command, "commands", {}).items():
        commands |= describe_commands(subcommand, f"{path} {name}")
    return commands


def create_offline_app():
    """Return the application with placeholder servers. Building it opens no connection."""
    settings = Settings(
        redis_url=SecretStr("redis://127.0.0.1:1"),
        s3_endpoint="http://127.0.0.1:1",
        s3_access_key="unused",
        s3_secret_key=SecretStr("unused"),
        api_key=SecretStr("unused"),
    )
    return create_app(Client(settings))


def describe_api():
    document = create_offline_app().openapi()
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["parameters"] = {
                f"{parameter['in']} {parameter['name']}": parameter
                for parameter in operation.get("parameters", [])
            }
            responses = operation["responses"].items()
            operation["responses"] = {status: body for status, body in responses if status < "400"}
    return remove_prose({"paths": document["paths"], "schemas": document["components"]["schemas"]})


def remove_prose(node):
    if isinstance(node, list):
        return [remove_prose(item) for item in node]
    if not isinstance(node, dict):
        return node
    # A field named `title` has a schema as its value.
    return {
        key: remove_prose(value)
        for key, value in node.items()
        if key not in PROSE_KEYS or isinstance(value, dict)
    }


if __name__ == "__main__":
    print(json.dumps({"commands": describe_commands(), "api": describe_api()}, indent=1))
