"""Builds the route of a service method from its `@endpoint` declaration."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, create_model

from faceline.endpoints import BINARY, SOURCE_HEADER, Endpoint, Location, NamedBytes, find_model_type
from faceline.media.file_types import get_base_name
from faceline_workers.api.forms import (
    RequestModel,
    describe_file,
    describe_form,
    read_photo_form,
    validate_fields,
)
from faceline_workers.api.limits import THREAD_POOLS, apply_upload_limit
from faceline_workers.api.paging import PAGED_RESPONSES, PagingQuery, select_page, set_next_cursor
from faceline_workers.api.photo_limits import process_photos
from faceline_workers.api.routing import require

BINARY_SCHEMA = {"schema": {"type": "string", "format": "binary"}}
PATH_DESCRIPTIONS = {
    "job": "A job's id, or `inbox`.",
    "face": "A face's `id` in its record.",
    "person": "A name, percent-encoded, or an id such as `id:12`.",
}


def add_endpoint_route(router: APIRouter, service_name: str, endpoint: Endpoint) -> None:
    fields_model = _create_fields_model(endpoint)
    photo_names = [parameter.name for parameter in endpoint.select_parameters(Location.PHOTO)]

    @require(endpoint.permission)
    async def handle_request(request: Request, response: Response, **values: Any) -> Any:
        method = getattr(request.state.client.get_service(service_name), endpoint.function.__name__)
        arguments = {p.name: values[p.public_name] for p in endpoint.select_parameters(Location.PATH)}
        if photo_names:
            async with read_photo_form(request, len(photo_names)) as (readers, form):
                call = partial(
                    method, **arguments, **_get_arguments(endpoint, form.parse_fields(fields_model))
                )
                result = await process_photos(
                    readers, lambda *photos: call(**dict(zip(photo_names, photos, strict=True)))
                )
        else:
            fields = values.get("fields") or fields_model()
            if "idempotency_key" in fields_model.model_fields and fields.idempotency_key is None:
                fields.idempotency_key = request.headers.get("Idempotency-Key")
            for parameter in endpoint.select_parameters(Location.RAW_BODY):
                apply_upload_limit(request, endpoint.max_body_bytes, "Send smaller parts.")
                arguments[parameter.name] = await request.body()
            call = partial(method, **arguments, **_get_arguments(endpoint, fields))
            result = await THREAD_POOLS[endpoint.thread_pool].run(call)
            if endpoint.sort_key:
                return select_page(result, endpoint.sort_key, fields, request, response)
            if endpoint.get_cursor and len(result) == fields.limit:
                set_next_cursor(request, response, endpoint.get_cursor(result[-1]))
        if endpoint.return_type == NamedBytes:
            data, source = result
            headers = create_download_headers(get_base_name(source)) | {SOURCE_HEADER: quote(source)}
            return Response(data, headers=headers, media_type=endpoint.media_type)
        return Response(result, media_type=endpoint.media_type) if endpoint.return_type is bytes else result

    vars(handle_request)["__signature__"] = _create_signature(endpoint, fields_model)
    router.add_api_route(
        endpoint.path,
        handle_request,
        methods=[endpoint.method],
        name=endpoint.operation_id,
        description=inspect.getdoc(endpoint.function),
        openapi_extra=_describe_request_body(endpoint, fields_model),
        **_describe_response(endpoint),
    )


def create_download_headers(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}"}


def _create_fields_model(endpoint: Endpoint) -> Any:
    """Return one model for the endpoint's query parameters, form fields or JSON fields."""
    fields: dict[str, Any] = {}
    for parameter in endpoint.select_parameters(Location.QUERY, Location.QUERY_MODEL, Location.JSON):
        if parameter.location == Location.QUERY_MODEL and (model := find_model_type(parameter.annotation)):
            fields |= {name: (field.annotation, field) for name, field in model.model_fields.items()}
        else:
            fields[parameter.name] = (parameter.annotation, parameter.default)
    name = endpoint.body_name or f"{endpoint.operation_id.title().replace('_', '')}Request"
    is_body = endpoint.select_parameters(Location.JSON, Location.PHOTO)
    base: Any = RequestModel if is_body else PagingQuery if endpoint.sort_key else BaseModel
    return create_model(name, __base__=base, **fields)


def _get_arguments(endpoint: Endpoint, fields: BaseModel) -> dict[str, Any]:
    arguments = {}
    for parameter in endpoint.select_parameters(Location.QUERY, Location.QUERY_MODEL, Location.JSON):
        if parameter.location == Location.QUERY_MODEL and (model := find_model_type(parameter.annotation)):
            values = {
                field.alias or name: getattr(fields, name) for name, field in model.model_fields.items()
            }
            arguments[parameter.name] = validate_fields(model, values)
        else:
            arguments[parameter.name] = getattr(fields, parameter.name)
    return arguments


def _create_signature(endpoint: Endpoint, fields_model: Any) -> inspect.Signature:
    """Return the signature from which FastAPI parses and documents the request."""
    create_parameter: Callable[..., inspect.Parameter] = partial(
        inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY
    )
    parameters = [
        create_parameter("request", annotation=Request),
        create_parameter("response", annotation=Response),
    ]
    for parameter in endpoint.select_parameters(Location.PATH):
        path = Path(description=PATH_DESCRIPTIONS.get(parameter.public_name))
        parameters.append(
            create_parameter(parameter.public_name, annotation=Annotated[parameter.annotation, path])
        )
    if json_parameters := endpoint.select_parameters(Location.JSON):
        is_required = any(parameter.default is ... for parameter in json_parameters)
        options = (
            {"annotation": fields_model}
            if is_required
            else {"annotation": fields_model | None, "default": None}
        )
        parameters.append(create_parameter("fields", **options))
    elif fields_model.model_fields and not endpoint.select_parameters(Location.PHOTO):
        parameters.append(create_parameter("fields", annotation=Annotated[fields_model, Query()]))
    return inspect.Signature(parameters)


def _describe_request_body(endpoint: Endpoint, fields_model: Any) -> dict[str, Any]:
    if photos := endpoint.select_parameters(Location.PHOTO):
        return describe_form(fields_model, ["file"], file=describe_file("The photo.", many=len(photos) > 1))
    if endpoint.select_parameters(Location.RAW_BODY):
        return {"requestBody": {"required": True, "content": {BINARY: BINARY_SCHEMA}}}
    return {}


def _describe_response(endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.return_type is type(None):
        return {
            "response_model": None,
            "response_class": Response,
            "status_code": endpoint.status_code or 204,
        }
    if endpoint.return_type in (bytes, NamedBytes):
        responses = {200: {"content": {endpoint.media_type: BINARY_SCHEMA}}}
        return {"response_model": None, "response_class": Response, "responses": responses}
    return {
        "response_model": endpoint.return_type,
        "status_code": endpoint.status_code,
        "responses": PAGED_RESPONSES if endpoint.sort_key or endpoint.get_cursor else None,
    }
