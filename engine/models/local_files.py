"""A model's files, from a folder or the hub, read quietly and with errors that name the remedy."""

import sys
from typing import Any

from events.errors import BadInput
from events.settings import ModelSettings
from projections.adapter import hub_revision


def load(kind: str, settings: ModelSettings, revision: str, **options: Any) -> Any:
    """`kind` is one of transformers' Auto classes. This blocks."""
    import transformers
    from huggingface_hub.utils.tqdm import enable_progress_bars
    from safetensors import SafetensorError

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if sys.stderr.isatty():  # a download can take minutes
        enable_progress_bars()
    try:
        return getattr(transformers, kind).from_pretrained(
            settings.model_name, revision=hub_revision(revision), trust_remote_code=False, **options
        )
    except (OSError, ValueError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise BadInput(
            f"{settings.model} cannot be loaded. Check that it is a language model whose files are "
            f"all in reach ({reason})"
        ) from None
