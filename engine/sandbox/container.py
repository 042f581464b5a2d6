"""What Docker is asked for: a container with no root, no capabilities and no network."""

import os
import shutil
from pathlib import Path
from typing import Any

from engine.sandbox.coding_agents import coding_agent_files
from engine.sandbox.guest.arguments import HOME
from engine.sandbox.guest.environment import OURS
from engine.sandbox.policy import Policy, accounts, owner

LABEL = "replica.work"
_BIRTH = "/run/replica/birth"
_BOOT = (
    f"import sys; sys.path.append('{OURS}/code'); from guest.container import main; main('{_BIRTH}/socket')"
)
# Debian's /etc/profile resets PATH, and Codex runs every command in a login shell.
_PROFILE = {"/etc/profile.d/zz-replica.sh": 'PATH="${REPLICA_PATH:-$PATH}"\n'}


def shared_mounts(rules: Policy) -> dict[str, str]:
    """Write what all of a run's containers mount. It is a copy, so that it is readable whatever the umask."""
    folder = rules.work / ".container"
    mounts = {f"{OURS}/{name}": str(folder / name) for name in ("code", "bin")}
    shutil.copytree(Path(__file__).with_name("guest"), folder / "code/guest", dirs_exist_ok=True)
    (folder / "bin").mkdir(exist_ok=True)
    for inside, text in (accounts(*owner()) | _PROFILE).items():
        mounts[inside] = str(folder / os.path.basename(inside))
        Path(mounts[inside]).write_text(text)
    for link in (folder / "bin").iterdir():
        link.unlink()
    for path in folder.rglob("*"):
        path.chmod(0o755)
    if "REPLICA_AGENTS_BIN" in os.environ:  # they replace the image's
        agents, programs = coding_agent_files()
        mounts |= agents
        for name, program in programs.items():
            (folder / "bin" / name).symlink_to(program)
    return mounts | rules.mounts


def configuration(
    rules: Policy, image: str, shared: dict[str, str], setup: dict[str, Any], devices: tuple[str, ...]
) -> dict[str, Any]:
    user, group = owner()
    folder = setup["folder"]
    read_only = shared | setup["read_only"] | {_BIRTH: f"{folder}/birth"}
    masks = rules.masks(read_only)
    read_only |= {inside: os.devnull for inside, is_folder in masks.items() if not is_folder}
    mounts = [_bind(HOME, f"{folder}/home", False), _bind("/tmp", f"{folder}/tmp", False)]
    mounts += [_bind(inside, outside, True) for inside, outside in read_only.items()]
    mounts += [{"Type": "tmpfs", "Target": path, "ReadOnly": True} for path in masks if masks[path]]
    request = {"Driver": "nvidia", "DeviceIDs": list(devices), "Capabilities": [["gpu"]]}
    return {
        "Image": image,
        "Entrypoint": ["python3", "-I", "-S", "-X", "utf8", "-c", _BOOT],
        "Cmd": [],
        "User": f"{user}:{group}",
        "Hostname": "sandbox",
        "WorkingDir": "/",
        "Labels": {LABEL: str(rules.work)},
        "Healthcheck": {"Test": ["NONE"]},
        # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
        "Env": [f"NVIDIA_VISIBLE_DEVICES={','.join(devices) or 'void'}"],
        "HostConfig": {
            "AutoRemove": True,  # so a sandbox that gives up on a crashed engine leaves nothing
            "Init": False,
            "NetworkMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Memory": rules.memory,
            "MemorySwap": rules.memory,
            "NanoCpus": int(rules.cpus * 1e9),
            "PidsLimit": rules.settings.processes + 1,
            "ShmSize": setup["shared_memory"],
            "Tmpfs": {"/run/replica": f"size=1m,mode=755,uid={user},gid={group}"},
            "Mounts": mounts,
            "DeviceRequests": [request] if devices else [],
            "LogConfig": {"Type": "none"},
        },
    }


def _bind(inside: str, outside: str, read_only: bool) -> dict[str, Any]:
    """Not recursive, because Docker before version 25 leaves the mounts below a read-only one writable."""
    options = {"NonRecursive": True}
    return {
        "Type": "bind",
        "Source": outside,
        "Target": inside,
        "ReadOnly": read_only,
        "BindOptions": options,
    }
