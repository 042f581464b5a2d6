"""One step's adapter, as a PEFT folder."""

from pathlib import Path

from events.errors import BadInput
from events.log.reader import Source
from projections.adapter import write_peft_folder
from projections.ledger import Ledger


def write_adapter(source: Source, folder: Path, step: int | None) -> str:
    ledger = Ledger.of(source)
    step = ledger.version if step is None else step
    if step not in ledger.adapters:
        raise BadInput(f"The run has no step {step}: it has taken {ledger.version}. Give another --step.")
    if (digest := ledger.adapters[step]) is None:
        raise BadInput(f"There is no adapter at step {step}, since no gradient step was taken by then.")
    if not source.blobs.is_sound(digest):
        kept = [str(at) for at, name in ledger.adapters.items() if name and source.blobs.path(name).is_file()]
        others = ", ".join(at for at in kept[-20:] if at != str(step)) or "none"
        raise BadInput(
            f"The adapter of step {step} was pruned or changed. Other steps that have one: {others}."
        )
    write_peft_folder(source.blobs.path(digest), folder)
    return f"the adapter of step {step}, as a PEFT folder."
