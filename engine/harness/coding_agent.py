#!/usr/bin/env python3
"""Give a job to a coding agent in this folder, and print what it did."""

import argparse
import contextlib
import fcntl
import glob
import http.client
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

STATE = Path("/tmp/.coding-agent")  # a numbered folder for each conversation
LONGEST_OUTPUT = 4000
TIMED_OUT = 124


def ask_gateway() -> dict[str, Any]:
    """The budget, how to start the coding agent, and the rollout's clock, which stops during outages."""
    for _ in range(5):
        with contextlib.suppress(OSError, http.client.HTTPException):
            gateway = http.client.HTTPConnection(os.environ["REPLICA_GATEWAY"].removeprefix("http://"))
            gateway.request("GET", "/coding-agent", headers={"x-api-key": os.environ["REPLICA_TOKEN"]})
            answer: dict[str, Any] = json.load(gateway.getresponse())
            return sys.exit(answer["error"]["message"]) if "error" in answer else answer
        time.sleep(1)
    sys.exit("The gateway does not answer. Try again.")


def claim(number: str) -> bool:
    """Hold a conversation until this process ends."""
    try:
        fcntl.flock(os.open(STATE / number, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def choose_conversation(fresh: bool, wanted: int | None) -> Path:
    STATE.mkdir(exist_ok=True)
    with open(STATE / "last", "a+") as last:
        fcntl.flock(last, fcntl.LOCK_EX)
        last.seek(0)
        number = str(wanted) if wanted else "" if fresh else last.read()
        if number and claim(number):
            print(f"Conversation {number}, continued.")
        elif wanted:
            sys.exit(f"Conversation {wanted} does not exist, or another call is using it.")
        else:
            busy = f" Conversation {number} is in use, and this one knows nothing of it." if number else ""
            number = next(str(n) for n in itertools.count(1) if not (STATE / str(n)).exists())
            (STATE / number).mkdir()
            claim(number)
            print(f"Conversation {number}, new.{busy}")
        last.truncate(0)
        last.write(number)
    return STATE / number


def start(launch: dict[str, Any], home: Path, prompt: bytes, errors: IO[bytes]) -> "subprocess.Popen[bytes]":
    (home / "tmp").mkdir(exist_ok=True)
    for name, text in launch["files"].items():
        (home / name).write_text(text, "utf-8")
    env = {name: value for name, value in os.environ.items() if name not in launch["unset"]} | launch["env"]
    env |= {name: str(home / path) for name, path in launch["paths"].items()}
    argv = launch["resume" if glob.glob(launch["sessions"], root_dir=home, recursive=True) else "start"]
    with tempfile.TemporaryFile() as stdin:
        os.pwrite(stdin.fileno(), prompt, 0)
        try:
            return subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=errors, env=env)
        except FileNotFoundError:
            sys.exit("The coding agent is not installed in this sandbox.")


def lines_until(output: IO[bytes], deadline: float, seconds: float) -> Iterator[bytes]:
    """Raises TimeoutError when the rollout's clock reaches `deadline`, which is `seconds` away at least."""
    lines: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=lambda: [*map(lines.put, itertools.chain(output, [b""]))], daemon=True).start()
    while seconds > 0:
        until = time.monotonic() + max(seconds, 0.2)
        with contextlib.suppress(queue.Empty):
            while (wait := until - time.monotonic()) > 0:
                if not (line := lines.get(timeout=wait)):
                    return
                yield line
        seconds = deadline - ask_gateway()["clock"]
    raise TimeoutError


def kill_family(root: int) -> None:
    """Its commands have sessions of their own, so they are found by their parents."""
    children: dict[int, list[int]] = {}
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(Path(path).read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(path.split("/")[2]))
    family = [root]
    for pid in family:
        family += children.pop(pid, [])
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Transcript:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.running: dict[str, float] = {}

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self.began:6.1f} s] {text}", flush=True)

    def read(self, line: bytes) -> None:
        """A line that is no event of the shape that we know is passed over."""
        with contextlib.suppress(ValueError, LookupError, AttributeError, TypeError, RecursionError):
            self.show(json.loads(line))

    def show(self, event: dict[str, Any]) -> None:
        item = event.get("item", {})
        match event.get("type"), item.get("type"):
            case "item.started", "command_execution":
                self.running[item["id"]] = time.monotonic()
                self.say(f"$ {item['command']}")
            case "item.completed", "command_execution":
                took = time.monotonic() - self.running.pop(item["id"], time.monotonic())
                output, half = item["aggregated_output"].rstrip(), LONGEST_OUTPUT // 2
                if len(output) > LONGEST_OUTPUT:
                    output = f"{output[:half]}\n[{len(output) - 2 * half} characters cut]\n{output[-half:]}"
                self.say(f"exit code {item['exit_code']} after {took:.1f} s\n{output}".rstrip())
            case "item.completed", "file_change":
                changes = ", ".join(f"{change['kind']} {change['path']}" for change in item["changes"])
                self.say(f"Patch {item['status']}: {changes}")
            case "item.completed", "agent_message":
                self.say(item["text"])
            case "turn.failed", _:
                self.say(f"Failed: {event['error']['message']}")


def delegate(prompt: bytes, arguments: argparse.Namespace, gateway: dict[str, Any]) -> int:
    home, transcript = choose_conversation(arguments.fresh, arguments.resume), Transcript()
    with tempfile.TemporaryFile() as errors:
        process = start(gateway["launch"], home, prompt, errors)
        assert process.stdout
        try:
            for line in lines_until(process.stdout, gateway["clock"] + arguments.timeout, arguments.timeout):
                transcript.read(line)
            code = process.wait()
        except TimeoutError:
            transcript.say("Stopped at the deadline. The next call continues this conversation.")
            return TIMED_OUT
        finally:
            if process.poll() is None:
                kill_family(process.pid)
        errors.seek(0)
        said = errors.read()[-1000:].decode(errors="replace").strip()
    transcript.say(f"The coding agent exited with {code}. {said}" if code else "Done.")
    return 1 if code else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", help="the job, or - to read it from standard input")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--fresh", action="store_true", help="start a new conversation")
    which.add_argument("--resume", type=int, metavar="N", help="continue conversation N, not the last")
    parser.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--budget", action="store_true", help="print the output tokens left")
    arguments = parser.parse_args()
    given = sys.stdin.buffer.read() if arguments.prompt == "-" else os.fsencode(arguments.prompt or "")
    prompt = given.decode(errors="replace").strip().encode()
    if not (prompt or arguments.budget):
        parser.error("the prompt is empty")
    if not 0 < arguments.timeout < 1e7:
        parser.error("--timeout must be a number of seconds above zero")
    if "REPLICA_GATEWAY" not in os.environ:
        sys.exit("This works only in a sandbox that has a coding agent.")
    code, gateway = 0, ask_gateway()
    if prompt:
        code, gateway = delegate(prompt, arguments, gateway), ask_gateway()
    print(f"{gateway['tokens_left']} of {gateway['tokens']} output tokens left.")
    return code


if __name__ == "__main__":
    sys.exit(main())
