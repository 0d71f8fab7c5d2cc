"""A client of the server, and `knnmt serve` as a child process, on loopback."""

import contextlib
import http.client
import json
import subprocess
import sys
from typing import Any

KNNMT = [sys.executable, "-c", "from kvstore_tools.knnmt import main; main()"]


class Client:
    """One connection, for English to German unless a request says otherwise."""

    def __init__(self, port: int, key: str | None = None) -> None:
        self.connection, self.port, self.key = http.client.HTTPConnection("127.0.0.1", port, timeout=600), port, key

    def send(self, route: str, **values: Any) -> None:
        body = json.dumps({"source": "en", "target": "de", "api_key": self.key} | values).encode()
        self.connection.request("POST", route, body, {"content-type": "application/json"})

    def reply(self) -> tuple[int, Any]:
        reply = self.connection.getresponse()
        return reply.status, json.loads(reply.read())

    def post(self, route: str, **values: Any) -> tuple[int, Any]:
        self.send(route, **values)
        return self.reply()

    def ok(self, route: str, **values: Any) -> Any:
        status, answer = self.post(route, **values)
        if status != 200:
            raise AssertionError(f"{route} answered {status}: {answer}")
        return answer

    def translate(self, q: str | list[str], **values: Any) -> Any:
        return self.ok("/translate", q=q, **values)["translatedText"]


@contextlib.contextmanager
def serving(*arguments: Any):
    """Yield the process and its port. What it logs from then on is left in its `stderr`."""
    command = [*KNNMT, "serve", *map(str, arguments), "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (line := process.stderr.readline()).startswith("Serving"):
                if not line:
                    raise AssertionError(f"The server did not start: {said}")
                said += line
            yield process, int(line.rpartition(":")[2])
        finally:
            process.kill()
