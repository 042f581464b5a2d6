"""A real two-node Ray cluster that loses a node mid-run. It needs a network namespace of its own."""

import fcntl
import os
import socket
import struct
import sys
import threading
from pathlib import Path

from tests.engine.test_resume import until
from tests.lab import Lab
from tests.scripted import Scripted, say, shell, turns, verdict


def main(folder):
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # bring loopback up
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    cluster = Cluster(
        initialize_head=True, head_node_args=node | {"include_dashboard": False, "_system_config": checks}
    )
    doomed, killed = cluster.add_node(**node), threading.Event()

    def agent(asked):
        if not asked.turn:
            return say("", shell("head -c 8 paper.pdf > plot.png; echo $RANDOM$RANDOM > writeup.md"))
        killed.wait(300)
        return say("Done.")

    def waiting():
        return sum(asked.turn for asked in server.asked("agent"))

    try:
        with Scripted() as server:
            server.scripts["agent"] = agent
            server.scripts["judge"] = lambda asked: turns(
                say("", shell("cat plot.png")), verdict(float("%PDF" in asked.last), [1, 1])
            )(asked)
            lab = Lab(folder, server)
            changes = (f"cluster.address={cluster.address}", "rollouts_per_task=6", "sandbox.linger=2s")
            with lab.start(*lab.run_args(*changes)) as process:
                until(lambda: process.poll() is not None or waiting() == 6)
                cluster.remove_node(doomed, allow_graceful=False)
                until(lambda: process.poll() is not None or waiting() == 9)  # three have begun again
                killed.set()
                print(*process.communicate(timeout=300))
    finally:
        cluster.shutdown()
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
