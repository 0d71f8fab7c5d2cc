"""What every request passes first: where it comes from, how large it is, and whether there is room for it."""

import asyncio
import ipaddress
import logging
import traceback
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import kvstore
from translate.errors import InputError

from . import refusals
from .refusals import Refusal

log = logging.getLogger("translate.server")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    """ASGI middleware. It reads the whole body into `scope["body"]`, and turns every failure into an error reply."""

    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app, self._hosts = app, {"localhost", *(host.lower().rstrip(".") for host in hosts)}
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        body = bytearray()
        try:
            self._check_site(scope, headers := Headers(scope=scope))
            await self._read(body, headers, receive)
            await self._serve({**scope, "body": bytes(body)}, receive, reply)
        except Exception as error:
            await _failure(error)(scope, receive, reply)
        finally:
            self._bytes -= _counted(len(body))

    def _check_site(self, scope: Scope, headers: Headers) -> None:
        """Whoever owns a name can point it at this machine, and so make a browser treat their page as ours."""
        host = headers.get("host", "localhost").lower()
        if (name := _name(host)) not in self._hosts and not _is_address(name):
            raise Refusal(403, "This server does not answer to that host name; its operator can add --allow-host NAME.")
        linked = (scope["method"], scope["path"], headers.get("sec-fetch-dest")) == ("GET", "/", "document")
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not linked
        if foreign or headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "Pages of other sites may not use this server. A proxy must pass the Host header on.")

    async def _read(self, body: bytearray, headers: Headers, receive: Receive) -> None:
        self._require_room(int(headers.get("content-length", 0)), 0)
        try:
            async with asyncio.timeout(refusals.BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    size = len(body) + len(message["body"])
                    self._bytes += self._require_room(size, len(body))
                    body += message["body"]
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            raise Refusal(408, f"The request did not arrive within {refusals.BODY_SECONDS} seconds.") from None
        raise Refusal(400, "The client has left.")

    def _require_room(self, size: int, before: int) -> int:
        """How many more bytes count if a body grows to `size`."""
        if size > refusals.BODY_BYTES:
            raise Refusal(413, f"A request may have {refusals.BODY_BYTES:,} bytes; send the text in parts.")
        if (more := _counted(size) - _counted(before)) + self._bytes > refusals.HELD_BYTES:
            raise refusals.busy()
        return more

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        queued = scope["method"] == "POST"  # The rest is answered at once.
        if queued and self._requests >= refusals.REQUESTS:
            raise refusals.busy()
        self._requests += queued
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests -= queued


def _counted(size: int) -> int:
    return max(0, size - refusals.SMALL_BYTES)


def _name(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _failure(error: Exception) -> JSONResponse:
    if isinstance(error, Refusal):
        return JSONResponse({"error": str(error)}, error.status, {"retry-after": "1"} if error.status == 429 else None)
    if isinstance(error, InputError):
        return JSONResponse({"error": str(error)}, 400)
    # A store's errors name files. Any other message may quote a text, so only its place is logged.
    if isinstance(error, kvstore.Error) and not isinstance(error, kvstore.InvalidArgument | kvstore.NotFound):
        log.error("A request failed. %s", error)
    else:
        log.error(
            "A request failed: %s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        )
    return JSONResponse({"error": "The server could not do this; its log has the cause."}, 500)
