"""A workspace on the engine's side: made, kept as a snapshot, copied for a draw, and removed.

Every function blocks, and none may be called while a sandbox runs on the folder.
"""

from engine.workspace.copies import restore
from engine.workspace.home import create, remove
from engine.workspace.snapshots import snapshot, stored_digest

__all__ = ["create", "remove", "restore", "snapshot", "stored_digest"]
