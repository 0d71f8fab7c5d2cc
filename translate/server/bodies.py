"""Reading a request's values from JSON, a form or the query, and saying what is wrong with them."""

from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

import pydantic_core
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.types import Message

from . import refusals
from .refusals import Refusal

FORMS = "application/x-www-form-urlencoded", "multipart/form-data"
_FIELDS = refusals.TEXTS + 16


class _Parsed(Request):
    """Passes for a JSON request with `scope["values"]`. Its `receive` tells when the client has left."""

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self.scope["values"]


class Route(APIRoute):
    """A POST takes its values in any form, and needs a key, whose customer it finds in `scope["customer"]`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            if request.method != "POST":
                return await handle(request)
            values = await _values(request)
            customer = request.app.state.keys.customer(values.get("api_key"))
            own = {"values": values, "customer": customer, "headers": [(b"content-type", b"application/json")]}
            try:
                return await handle(_Parsed({**request.scope, **own}, request.receive))
            except RequestValidationError as error:
                raise _refusal(error.errors()) from None

        return handler


async def _values(request: Request) -> dict[str, Any]:
    body, kind = request.scope["body"], request.headers.get("content-type", "").lower()
    query, bare = _form(request.scope["query_string"]), body.removeprefix(b"\xef\xbb\xbf").lstrip()
    if kind.startswith(FORMS[1]):
        values = await _parts(request)
    elif bare.startswith(b"{") or (bare and "json" in kind):  # `curl -d` calls anything a form.
        values = _json(bare)
    else:
        values = _form(body)
    return {name: value for name, value in (query | values).items() if value is not None}


def _json(body: bytes) -> dict[str, Any]:
    try:
        values = pydantic_core.from_json(body, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(values, dict):
        raise Refusal(400, 'The body must be a JSON object, such as {"q": "..."}.')
    return values


def _form(body: bytes) -> dict[str, Any]:
    if body.count(b"&") >= _FIELDS:
        raise Refusal(413, f"A form may have {refusals.TEXTS:,} texts; send them in parts.")
    try:
        return _gathered(parse_qsl(body.decode(), keep_blank_values=True, errors="strict"))
    except UnicodeDecodeError:
        raise Refusal(400, "The form is not in UTF-8; send it in that encoding.") from None


async def _parts(request: Request) -> dict[str, Any]:
    async def again() -> Message:
        return {"type": "http.request", "body": request.scope["body"]}

    limits = {"max_files": 0, "max_fields": _FIELDS, "max_part_size": refusals.BODY_BYTES}
    try:
        return _gathered((await Request(request.scope, again).form(**limits)).multi_items())
    except (HTTPException, FormParserError, ValueError):
        raise Refusal(400, "The multipart form cannot be read; send text fields, and no files.") from None


def _gathered(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated field is a list."""
    found = defaultdict(list)
    for name, value in fields:
        found[name].append(value)
    return {name: own[0] if len(own) == 1 else own for name, own in found.items()}


def _refusal(errors: Sequence[Mapping[str, Any]]) -> Refusal:
    large = [error for error in errors if error["type"] in ("too_long", "string_too_long")]
    error = (large or errors)[0]
    field = ".".join(str(part) for part in error["loc"][1:] if "[" not in str(part) and part != "str")
    message = "Text should not be blank" if error["type"] == "string_pattern_mismatch" else error["msg"]
    return Refusal(413 if large else 400, f"Invalid request: {field}: {message}.")
