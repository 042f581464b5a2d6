"""A real vLLM server, started by `replica serve` with no network, and reached through relays on loopback."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

from tests.lab import ROOT
from tests.needs import need
from tests.scripted import Scripted

CONFIG = """
[agent]
model = "vllm/{model}"
base_url = "http://localhost:8000/v1"
context_tokens = 2048
dtype = "float32"

[judge]
harness = "command"
command = "true"

[train]
lora_rank = 4
"""


@contextlib.contextmanager
def real_vllm(folder, model):
    """Gives the server's unix socket."""
    need(programs := os.environ.get("REPLICA_TEST_VLLM"), "vLLM, from .ci/vllm.sh")
    (folder / "serve.toml").write_text(CONFIG.format(model=model))
    door, log = folder / "vllm.sock", folder / "vllm.log"
    flags = "--uds vllm.sock --enforce-eager --max-num-seqs 16 --max-num-batched-tokens 2048"
    command = [sys.executable, ROOT / "cli.py", "serve", folder / "serve.toml", f"--vllm-args={flags}"]
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "TMPDIR": str(folder)}
    with (
        log.open("w") as out,
        subprocess.Popen(command, env=env, stdout=out, stderr=out, start_new_session=True) as server,
    ):
        try:
            deadline = time.monotonic() + 550
            while "Application startup complete" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-5000:]
                time.sleep(0.2)
            yield door
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


class Relay(Scripted):
    """Records each request. `meddle(path, body)` may wait, change the body, or give a status."""

    def __init__(self, door):
        super().__init__()
        self.door, self.RequestHandlerClass = door, _Handler
        self.meddle = lambda path, body: None

    def sent(self, path):
        return [body for to, body in self.requests if to == path]

    def adapters(self):
        return {card["id"] for card in json.loads(self.ask("/v1/models")[1])["data"] if card["parent"]}

    def ask(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            place = os.open(self.door.parent, os.O_PATH)  # the whole path may be too long for a socket
            connection.sock.connect(f"/proc/self/fd/{place}/{self.door.name}")
            os.close(place)
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        route = self.path.removeprefix("/v1")
        self.server.requests.append((route, body))
        refusal = self.server.meddle(route, body)
        status, answer = (refusal, b"{}") if refusal else self.server.ask(self.path, body)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", len(answer))
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST
