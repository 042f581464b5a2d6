"""Turns per CPU-second of `replica run` beside Inspect AI and verifiers. Run it on an idle machine."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from workload import HERE, ROOT, measure, mock_server, replica_arguments, scratch

# verifiers 0.4 starts a process for each rollout and is far slower here, so its faster release stands for it.
PEERS = {"inspect": ["inspect-ai", "openai[aiohttp]", "uvloop"], "verifiers": ["verifiers==0.3.1"]}
SHAPES = ((100, 50), (200, 10))


def peer_python(peers: Path, name: str) -> str:
    python = peers / name / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", peers / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
    return str(python)


def run(engine: str, peers: Path, url: str, rollouts: int, turns: int) -> dict[str, Any]:
    with scratch() as folder:
        if engine == "replica":
            command = [sys.executable, str(ROOT / "cli.py"), *replica_arguments(folder, url, rollouts, turns)]
        else:
            command = [
                peer_python(peers, engine),
                *map(str, (HERE / f"peer_{engine}.py", url, rollouts, turns, folder)),
            ]
        return measure(command, url, rollouts * turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", type=Path, default=Path.home() / ".cache/replica/peers", help="their environments"
    )
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    args = parser.parse_args()
    engines = ["replica", *(() if args.alone else PEERS)]
    with mock_server(0.05) as url:
        for engine in engines:
            run(engine, args.peers, url, 1, 2)
        for rollouts, turns in SHAPES:
            results = {engine: run(engine, args.peers, url, rollouts, turns) for engine in engines}
            ours, *theirs = (result["turns_per_cpu_s"] for result in results.values())
            ratio = round(ours / max(theirs), 1) if theirs else None
            print(json.dumps({"shape": f"{rollouts}x{turns}", "ratio": ratio, **results}), flush=True)


if __name__ == "__main__":
    main()
