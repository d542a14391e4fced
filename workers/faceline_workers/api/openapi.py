"""The OpenAPI document. Its names are public, so none derives from a Python identifier."""

from copy import deepcopy
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from faceline.endpoints import GLOBAL_PATHS
from faceline_workers.api.errors import ERROR_SCHEMA

COLLECTION_PARAMETER = {"name": "collection", "in": "path", "required": True, "schema": {"type": "string"}}


class Application(FastAPI):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            title="Faceline",
            summary="Names the people in image archives.",
            version=version("faceline"),
            docs_url=None,  # Both pages load their scripts from the internet.
            redoc_url=None,
            redirect_slashes=False,  # The redirect would lose a collection prefix.
            separate_input_output_schemas=False,
            **options,
        )

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        if "Error" not in document["components"]["schemas"]:  # FastAPI caches the document.
            _name_schemas_by_title(document)
            _add_collection_paths(document["paths"])
            document["components"]["schemas"]["Error"] = ERROR_SCHEMA
            document["components"]["securitySchemes"] = {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
        return document


def _name_schemas_by_title(document: dict[str, Any]) -> None:
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        if "[" in schema["title"]:  # A generic model: `Page[Record]` becomes `RecordPage`.
            schema["title"] = "".join(reversed(schema["title"].rstrip("]").split("[")))
        elif not name.isalnum():  # Two models share a class name.
            schema["title"] = name
    names = {name: schema["title"] for name, schema in schemas.items()}
    document["components"]["schemas"] = {names[name]: schema for name, schema in schemas.items()}
    _rename_references(document, names)


def _rename_references(node: object, names: dict[str, str]) -> None:
    if isinstance(node, dict) and "$ref" in node:
        prefix, _, name = node["$ref"].rpartition("/")
        node["$ref"] = f"{prefix}/{names.get(name, name)}"
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _rename_references(child, names)


def _add_collection_paths(paths: dict[str, Any]) -> None:
    """Describe each data route under the prefix that AuthenticationMiddleware strips."""
    for path in [path.removeprefix("/v1") for path in paths if path.startswith("/v1/")]:
        if not path.startswith(GLOBAL_PATHS):
            paths[f"/v1/collections/{{collection}}{path}"] = operations = deepcopy(paths[f"/v1{path}"])
            for operation in operations.values():
                operation["operationId"] += "_in_collection"
                operation["parameters"] = [COLLECTION_PARAMETER, *operation.get("parameters", [])]
