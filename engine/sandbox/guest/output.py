"""What a tool says: bounded text, or a refusal that the model can act on."""

LONGEST_RESULT = 40_000


class Refusal(Exception):
    """The call cannot be carried out. The message is its result."""


def explain(error: Refusal | OSError | UnicodeError) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"Error: {error.filename}: {error.strerror}."
    return f"Error: {error}"


class Clip:
    """The head and tail of any amount of output, in bounded memory."""

    def __init__(self, size: int = LONGEST_RESULT - 4000) -> None:
        self._half = size // 2
        self._head = self._tail = b""
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]

    def text(self) -> str:
        missing = self._total - len(self._head) - len(self._tail)
        gap = f"\n[... {missing} bytes left out ...]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace").replace("\0", "\ufffd")


def bounded(text: str) -> bytes:
    """`text` as valid UTF-8 of a length that a result may have."""
    if len(text) > LONGEST_RESULT:
        half = LONGEST_RESULT // 2
        text = f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"
    return text.encode(errors="replace")
