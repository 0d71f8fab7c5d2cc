"""The socket, and uvicorn on it."""

import ipaddress
import socket
from collections.abc import Collection

import uvicorn

from translate.errors import InputError

from .app import create
from .keys import Keys
from .service import Service


def bound(host: str, port: int, keys: Keys) -> socket.socket:
    """A socket that does not listen yet. Without keys, it must be on loopback."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot find the address {host!r}; give one of this machine's, such as 127.0.0.1.") from error
    family, kind, protocol, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if keys.anyone and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(f"On {host}, anyone on the network could read and change the memory; give --keys FILE.")
    sock = socket.socket(family, kind, protocol)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(address)
    except OSError as error:
        sock.close()
        raise _taken(host, port, error) from error
    return sock


def listen(sock: socket.socket) -> str:
    """Returns the server's URL."""
    host, port = sock.getsockname()[:2]
    try:
        sock.listen(2048)
    except OSError as error:  # Another server has started on it since it was bound.
        raise _taken(host, port, error) from error
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server(service: Service, hosts: Collection[str] = ()) -> uvicorn.Server:
    """Its `run([socket])` ends on SIGTERM or Ctrl-C, once every accepted request is answered."""
    config = uvicorn.Config(
        create(service, hosts),
        http="h11",  # It limits the size of headers.
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,  # A query may hold a key or a text.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )
    return uvicorn.Server(config)


def _taken(host: str, port: int, error: OSError) -> InputError:
    return InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port.")
