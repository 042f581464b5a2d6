import math
import threading

import anyio
import pytest

from engine.models import local
from engine.models.pool import open_models
from engine.models.seam import ContextOverflow, Rater
from events.conversation import Message, Tokens
from events.errors import BadInput
from events.log.blobs import Blobs
from events.settings import ModelSettings
from tests.engine.models.conformance import OPENING, Subject
from tests.engine.models.policies import PolicyConformance, reference, with_narrow_defaults
from tests.tiny_models import save_hybrid, save_llama


class TestLocal(PolicyConformance):
    @pytest.fixture(scope="class", params=[save_llama, save_hybrid])
    @classmethod
    def folder(cls, request, tmp_path_factory):
        return with_narrow_defaults(request.param(tmp_path_factory.mktemp("model")))

    @pytest.fixture
    async def subject(self, folder, tmp_path):
        settings = ModelSettings(model=f"local/{folder}", dtype="float32")
        async with open_models([settings], Blobs(tmp_path), tmp_path) as models:
            yield Subject(models[settings], settings, Blobs(tmp_path))

    async def test_requests_share_batches_off_the_event_loop(self, subject, monkeypatch):
        batches, sample, go = [], local.sample, threading.Event()

        def held_up(model, rows, on_done):
            assert go.wait(60)
            batches.append(len(rows))
            sample(model, rows, on_done)

        monkeypatch.setattr(local, "sample", held_up)
        async with anyio.create_task_group() as group:
            for _ in range(8):
                group.start_soon(subject.reply)
            while len(subject.caller.model._waiting) < 8:
                await anyio.sleep(0.01)
            go.set()
        assert sum(batches) == 8 and len(batches) <= 2

    async def test_a_batch_that_fails_fails_its_requests(self, subject):
        with pytest.raises(RuntimeError):
            await subject.reply(temperature=math.nan)

    async def test_a_reply_ends_where_the_context_does(self, subject):
        prompt = (await subject.reply(tools=())).usage.input_tokens
        settings = ModelSettings(model=subject.settings.model, context_tokens=prompt + 2)
        assert (await subject.reply(tools=(), settings=settings)).usage.output_tokens == 2

    async def test_rating_gives_the_base_models_shares_of_the_options(self, subject):
        from transformers import AutoTokenizer

        model, folder = subject.caller.model, subject.settings.model_name
        assert isinstance(model, Rater)
        tokenizer, start = AutoTokenizer.from_pretrained(folder), (await self.tokens(subject)).prompt
        openings = ["Score for looks: ", "Score for scientific integrity: "]
        for opening, shares in zip(openings, await model.rate(OPENING, openings, "09"), strict=True):
            prompt = (*start, *tokenizer.encode(opening))
            zero, nine = (
                math.exp(reference(folder, Tokens(prompt, tuple(tokenizer.encode(digit)), (), 0))[0][0])
                for digit in "09"
            )
            assert shares == pytest.approx([zero / (zero + nine), nine / (zero + nine)], abs=1e-4)
        with pytest.raises(ContextOverflow):
            await model.rate([Message("user", "word " * 20_000)], openings, "09")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("lost", "said"),
    [
        ("config.json", "has no config.json"),
        ("model.safetensors", "cannot be loaded"),
        ("chat_template.jinja", "has no chat template"),
    ],
)
async def test_a_folder_that_lacks_a_file_is_bad_input(tmp_path, lost, said):
    (save_llama(tmp_path) / lost).unlink()
    with pytest.raises(BadInput, match=said):
        async with open_models([ModelSettings(model=f"local/{tmp_path}")], Blobs(tmp_path), tmp_path):
            pass


@pytest.mark.anyio
async def test_weights_that_were_cut_short_are_bad_input(tmp_path):
    weights = save_llama(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(BadInput, match="cannot be loaded"):
        async with open_models([ModelSettings(model=f"local/{tmp_path}")], Blobs(tmp_path), tmp_path):
            pass


def test_a_model_out_of_reach_is_named_in_one_sentence(lab):
    lab.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(lab.folder)}
    lab.config.write_text('agent.model = "local/no/such-model"\njudge.draws = 0\nsandbox.kind = "local"')
    said = lab.run(status=2).stderr.splitlines()[-1]
    assert "no/such-model" in said and "network" in said
