"""A fast Chat Completions server on loopback, the same for every engine.

A model named `mock-T` calls `read_file` for T - 1 turns and then answers. `GET /stats` returns the
counters and resets them.
"""

import argparse
import asyncio
import random
import resource
import time

import msgspec
import uvloop
from workload import FILE_TEXT

WORDS = [
    "the",
    "figure",
    "shows",
    "a",
    "measured",
    "curve",
    "that",
    "rises",
    "and",
    "falls",
    "so",
    "I",
    "will",
    "read",
    "the",
    "caption",
    "again",
]
TEXTS = [" ".join(random.Random(seed).choices(WORDS, k=120))[:400] for seed in range(4096)]


class Message(msgspec.Struct):
    role: str
    content: msgspec.Raw = msgspec.Raw()


class Request(msgspec.Struct):
    model: str
    messages: list[Message]
    stream: bool | None = None


class Stats(msgspec.Struct):
    turns: int = 0
    wrong_results: int = 0  # follow-ups that did not end with the file's text
    in_flight: int = 0
    peak_in_flight: int = 0
    cpu_s: float = 0.0


def complete(body: bytes, stats: Stats) -> tuple[bytes, bytes]:
    request = msgspec.json.decode(body, type=Request)
    done = sum(message.role == "assistant" for message in request.messages)
    stats.wrong_results += bool(done) and FILE_TEXT[:-1].encode() not in bytes(request.messages[-1].content)
    stats.turns += 1
    message: dict[str, object] = {"role": "assistant", "content": TEXTS[stats.turns % len(TEXTS)]}
    if calls := done < int(request.model.rpartition("-")[2]) - 1:
        function = {"name": "read_file", "arguments": '{"file_path": "caption.md"}'}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{stats.turns}", "type": "function", "function": function}
        ]
    choice = {
        "index": 0,
        "finish_reason": "tool_calls" if calls else "stop",
        "delta" if request.stream else "message": message,
    }
    tokens = len(body) // 4
    reply = msgspec.json.encode(
        {
            "id": f"chatcmpl-{stats.turns}",
            "object": "chat.completion.chunk" if request.stream else "chat.completion",
            "created": 0,
            "model": request.model,
            "choices": [choice],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 100, "total_tokens": tokens + 100},
        }
    )
    return (
        (b"data: %b\n\ndata: [DONE]\n\n" % reply, b"text/event-stream")
        if request.stream
        else (reply, b"application/json")
    )


class Connection(asyncio.Protocol):
    stats = Stats()
    delay = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport, self.buffer = transport, bytearray()

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        while (start := self.buffer.find(b"\r\n\r\n") + 4) >= 4:
            head = bytes(self.buffer[:start]).lower()
            end = start + int(head.partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0] or 0)
            if len(self.buffer) < end:
                return
            body = bytes(self.buffer[start:end])
            del self.buffer[:end]
            stats = Connection.stats
            if head.startswith(b"get"):
                stats.cpu_s, Connection.stats = time.process_time(), Stats()
                self.send(msgspec.json.encode(stats), b"application/json", stats)
            else:
                stats.in_flight += 1
                stats.peak_in_flight = max(stats.peak_in_flight, stats.in_flight)
                asyncio.get_running_loop().call_later(self.delay, self.send, *complete(body, stats), stats)

    def send(self, body: bytes, kind: bytes, stats: Stats) -> None:
        stats.in_flight -= 1
        if not self.transport.is_closing():
            self.transport.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n%b"
                % (kind, len(body), body)
            )


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=8192)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.05, help="seconds before each answer")
    Connection.delay = parser.parse_args().delay
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(serve())
