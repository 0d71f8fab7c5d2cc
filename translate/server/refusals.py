"""The limits of a request, and the error that tells a client why it was refused."""

from translate.errors import Error

# Each is well above real use: a request may hold a book's chapter, or a large catalogue.
BODY_BYTES = 2 << 20
BODY_SECONDS = 30
TEXTS = 10_000  # In a request to translate.
PAIRS = 1000  # In a request to add.
SHORT_CHARS = 10_000  # Of a text to explain or find, and of each side of a pair.
REQUESTS = 256  # In progress.
HELD_BYTES = 16 << 20  # In the bodies of all requests in progress,
SMALL_BYTES = 16 << 10  # not counting this much of each, so that documents cannot shut out sentences.
WRITES = 128  # That wait for one store, so that a long `knnmt add` cannot shut out readers.


class Refusal(Error):
    """Its message is fit for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def busy() -> Refusal:
    return Refusal(429, "The server's queue is full; try again in a moment.")
