"""The routes."""

import asyncio
import threading
from collections.abc import Callable, Collection
from importlib import resources
from itertools import chain
from typing import Annotated, Any, TypeVar

import babel
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from translate.text.lexicon import primary

from . import bodies, wire
from .guard import Guard
from .keys import Customer
from .service import Service, detect
from .translating import translated

T = TypeVar("T")
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_FAILURES: dict[int | str, str] = {
    400: "The request is malformed, or its languages are not served.",
    403: "The key is missing, wrong or may not write, or the request comes from another site.",
    404: "There is nothing to remove.",
    408: "The body took too long to arrive.",
    413: "The request is too large.",
    429: "The queue is full.",
    "default": "The server has failed.",
}
router = APIRouter(
    route_class=bodies.Route,
    responses={status: {"model": wire.Failure, "description": text} for status, text in _FAILURES.items()},
    generate_unique_id_function=lambda route: route.name,
)


class _Caller:
    def __init__(self, request: Request) -> None:
        self._receive = request.receive
        self.service: Service = request.app.state.service
        self.customer: Customer = request.scope["customer"]

    async def run(self, work: Callable[[], T]) -> T:
        """The body has been read, so the next message says that the client has left."""
        left, watch = threading.Event(), asyncio.ensure_future(self._receive())
        watch.add_done_callback(lambda _: left.set())
        try:
            return await asyncio.wrap_future(self.service.submit(work, left))
        finally:
            watch.cancel()


async def _caller(request: Request) -> _Caller:
    return _Caller(request)


Caller = Annotated[_Caller, Depends(_caller)]


@router.post("/translate", response_model=wire.Translated, response_model_exclude_unset=True)
async def translate(asked: wire.Translate, caller: Caller) -> Any:
    """Translate a text or a list of texts."""
    return await caller.run(lambda: translated(caller.service, caller.customer, asked))


@router.post("/suggest")
async def suggest(asked: wire.Suggest, caller: Caller) -> wire.Success:
    """Store a correction. Once this answers, it is on the disk and in use."""
    desk = caller.service.desk(asked.source, asked.target)
    await caller.run(lambda: desk.correct(caller.customer, asked.q, asked.s, asked.context))
    return wire.Success(success=True)


@router.post("/detect")
async def detect_language(asked: wire.Detect, caller: Caller) -> list[wire.Detected]:
    """Rank the server's languages by how many of the text's words they have."""
    found = await caller.run(lambda: detect(asked.q, _codes(caller.service)))
    return [wire.Detected(language=language, confidence=confidence) for language, confidence in found]


@router.get("/languages")
async def languages(request: Request) -> list[wire.Language]:
    """Every language, with those that it can be translated into."""
    service, names = request.app.state.service, babel.Locale("en").languages
    return [
        wire.Language(
            code=code,
            name=names.get(code.replace("-", "_")) or names.get(primary(code), code),
            targets=[desk.languages.target for desk in service.desks if desk.languages.source == code],
        )
        for code in _codes(service)
    ]


@router.get("/health")
async def health() -> wire.Health:
    """Answers once the models are loaded and warm."""
    return wire.Health(status="ok")


@router.post("/explain", response_model=wire.Explained)
async def explain(asked: wire.Explain, caller: Caller) -> Any:
    """Translate a text, and show for each sentence the nearest pairs and where each token came from."""
    desk = caller.service.desk(asked.source, asked.target)
    return await caller.run(lambda: desk.explain(caller.customer, asked.q, asked.pairs))


@router.post("/pairs/search", response_model=wire.Found)
async def search_pairs(asked: wire.Search, caller: Caller) -> Any:
    """List your own and the shared pairs that contain a text, oldest first."""
    desk, stop = caller.service.desk(asked.source, asked.target), asked.offset + asked.limit
    found = await caller.run(lambda: desk.search(caller.customer, asked.q, asked.offset, stop + 1))
    return {"pairs": [pair._asdict() for pair in found[: asked.limit]], "more": len(found) > asked.limit}


@router.post("/pairs/add")
async def add_pairs(asked: wire.Add, caller: Caller) -> wire.Success:
    """Store pairs, all or none. Wordings of one source in one request are alternatives."""
    desk = caller.service.desk(asked.source, asked.target)
    await caller.run(lambda: desk.add(caller.customer, [(pair.q, pair.s, pair.context) for pair in asked.pairs]))
    return wire.Success(success=True)


@router.post("/pairs/remove")
async def remove_pairs(asked: wire.Remove, caller: Caller) -> wire.Removed:
    """Retract your own pairs with a source. What they had corrected is used again."""
    desk = caller.service.desk(asked.source, asked.target)
    count = await caller.run(lambda: desk.remove(caller.customer, asked.q, asked.s, asked.context))
    return wire.Removed(success=True, removed=count)


def _codes(service: Service) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(desk.languages for desk in service.desks)))


async def _page(request: Request) -> Response:
    name, kind = _PAGE[request.scope["path"]]
    return Response((resources.files(__package__) / "page" / name).read_bytes(), media_type=kind)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": f"{error.detail}; /openapi.json lists the routes."}, error.status_code, error.headers)


def create(service: Service, hosts: Collection[str] = ()) -> FastAPI:
    """The ASGI application. It answers to addresses, to localhost and to the names in `hosts`."""
    # FastAPI's own pages for the description load scripts from other sites.
    app = FastAPI(title="subset-knn", version="1", docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service, app.state.keys = service, service.keys
    app.include_router(router)
    for path in _PAGE:
        app.add_route(path, _page, include_in_schema=False)
    app.add_exception_handler(HTTPException, _no_route)
    app.add_middleware(Guard, hosts=hosts)
    for path, operations in app.openapi()["paths"].items():
        if "post" in operations and path != "/pairs/add":  # A form cannot nest.
            content = operations["post"]["requestBody"]["content"]
            content |= dict.fromkeys(bodies.FORMS, content["application/json"])
    return app
