"""What the sampler and the trainer agree on: the base weights, and the adapter's file.

An adapter is one safetensors file of fp32 tensors, named as PEFT names them over the base model's checkpoint.
A projection with weight W acts as W + alpha / rank * lora_B @ lora_A.
"""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from events.errors import BadInput
from events.settings import ModelSettings

METADATA_KEY = "replica"  # the only one, since safetensors writes several in no fixed order
_SHAPING = (".safetensors", ".bin", "config.json", "tokenizer.json")


class AdapterInfo(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    revision: str
    rank: int
    alpha: float
    targets: tuple[str, ...]  # the last part of each adapted projection's name

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


def tensor_name(module: str, factor: Literal["A", "B"], *, multimodal: bool) -> str:
    """`module` is a name in `AutoModelForCausalLM`. vLLM knows it by its name in the whole checkpoint."""
    if multimodal and not module.startswith("model.language_model."):
        module = module.replace("model.", "model.language_model.", 1)
    return f"base_model.model.{module}.lora_{factor}.weight"


def module_name(tensor: str) -> str:
    """The module of `AutoModelForCausalLM` that a tensor adapts."""
    module = tensor.removeprefix("base_model.model.").rpartition(".lora_")[0]
    return module.replace("model.language_model.", "model.", 1)


def read_info(blob: Path) -> AdapterInfo:
    with blob.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return msgspec.json.decode(header["__metadata__"][METADATA_KEY], type=AdapterInfo)


def write_peft_folder(blob: Path, out: Path) -> None:
    """A folder that `PeftModel.from_pretrained` and vLLM both load."""
    info = read_info(blob)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": info.model,
        "revision": hub_revision(info.revision),
        "r": info.rank,
        "lora_alpha": int(info.alpha) if info.alpha == int(info.alpha) else info.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": info.targets,
    }
    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(blob, out / "adapter_model.safetensors")
    (out / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")


def base_revision(settings: ModelSettings) -> str:
    """A commit of a hub model, or "sha256:…" over a folder's weights, configuration and tokenizer."""
    name = settings.model_name
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise BadInput(f"{name} has no config.json. Name a folder that `save_pretrained` wrote.")
        digest = hashlib.sha256()
        for path in sorted(Path(name).iterdir()):
            if path.name.endswith(_SHAPING) and not path.name.startswith("."):
                with path.open("rb") as file:
                    digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=settings.revision)).parent.name
    except (OSError, ValueError) as error:
        raise BadInput(
            f"{name} is neither a folder nor a model that the hub gives ({type(error).__name__}). "
            "Check the model's name and `revision`, the network and HF_TOKEN."
        ) from None


def hub_revision(revision: str) -> str | None:
    """A `base_revision` as `from_pretrained` takes it."""
    return None if revision.startswith("sha256:") else revision


def default_dtype(*, cuda: bool) -> Literal["bfloat16", "float32"]:
    """A CPU with no bf16 instructions multiplies bf16 many times slower than fp32."""
    cpu = Path("/proc/cpuinfo")
    flags = cpu.read_text().split() if cpu.exists() else []
    return "bfloat16" if cuda or {"avx512_bf16", "amx_bf16", "bf16"} & set(flags) else "float32"
