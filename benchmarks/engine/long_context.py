"""The engine's CPU for a token-level turn at 100K tokens of context, and how the log grows on the way there.

A mock of vLLM samples 500 ids a turn, for 8 rollouts in real sandboxes, with SmolLM2's tokenizer.
"""

import json
import os
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from transformers import AutoTokenizer
from workload import ENV, ROOT, replica_arguments, scratch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = range(95_000, 105_000)
TOKENIZER = AutoTokenizer.from_pretrained(MODEL)
WORDS = [id_ for token, id_ in TOKENIZER.get_vocab().items() if token.isascii() and token.isalpha()]


class MockVllm(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    engine: subprocess.Popen[bytes]
    seen: list[tuple[int, float]] = []  # each request's context, and the engine's CPU by then

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.answer({"data": [{"id": MODEL}]})

    def do_POST(self) -> None:
        context = self.rfile.read(int(self.headers["Content-Length"])).count(b",")
        ticks = Path(f"/proc/{self.engine.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        self.seen.append((context, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")))
        code = [*TOKENIZER.encode("#"), *random.choices(WORDS, k=498)] if context < WINDOW.stop else []
        ids = code + TOKENIZER.encode("```")
        logprobs = {"token_logprobs": [-random.random() for _ in ids]}
        self.answer({"choices": [{"token_ids": ids, "logprobs": logprobs}]})

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def main() -> None:
    sys.path.insert(0, str(ROOT))
    from events.log.reader import Reader

    with ThreadingHTTPServer(("127.0.0.1", 0), MockVllm) as server, scratch() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        arguments = replica_arguments(folder, f"http://127.0.0.1:{server.server_port}/v1", 8, 0)
        command = [sys.executable, ROOT / "cli.py", *arguments, f"--set=agent.model=vllm/{MODEL}"]
        MockVllm.engine = subprocess.Popen(command, env=ENV, stdout=subprocess.DEVNULL)
        if MockVllm.engine.wait():
            raise SystemExit("The run failed.")
        sizes = Reader(folder / "run").query(
            "SELECT turn // 50 * 50, round(avg(length(data))) FROM events "
            "WHERE type = 'turn_taken' AND turn BETWEEN 1 AND 149 GROUP BY 1 ORDER BY 1"
        )
        server.shutdown()
    inside = [at for at, (context, _) in enumerate(MockVllm.seen) if context in WINDOW]
    turns, cpu = inside[-1] - inside[0], MockVllm.seen[inside[-1]][1] - MockVllm.seen[inside[0]][1]
    figures = {"turns": turns, "engine_cpu_ms_per_turn": round(1000 * cpu / turns, 1)}
    print(json.dumps(figures | {"log_bytes_per_turn_from": {row[0]: row[1] for row in sizes.rows}}))


if __name__ == "__main__":
    main()
