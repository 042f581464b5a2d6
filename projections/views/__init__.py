"""The SQL views that every log stores: one file each, named for the view."""

import graphlib
import re
from pathlib import Path

_TEXTS = {path.stem: path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.sql"))}
_USES = {
    name: [used for used in re.findall(r"(?:FROM|JOIN) (\w+)", sql) if used in _TEXTS and used != name]
    for name, sql in _TEXTS.items()
}
VIEWS = {name: _TEXTS[name] for name in graphlib.TopologicalSorter(_USES).static_order()}
