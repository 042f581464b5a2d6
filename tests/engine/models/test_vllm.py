import contextlib
import itertools
import shlex
import threading
from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import replace

from engine.models.pool import open_models
from events.errors import BadInput, Stopped
from events.log.blobs import Blobs
from events.settings import AgentSettings
from projections.adapter import read_info
from tests.engine.models.conformance import Subject
from tests.engine.models.policies import PolicyConformance, make_adapter, with_narrow_defaults
from tests.engine.models.vllm_rig import Relay, real_vllm
from tests.lab import ROOT
from tests.tiny_models import save_llama

pytestmark = pytest.mark.xdist_group("vllm")  # one server for them all


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    model = with_narrow_defaults(save_llama(folder / "model"))
    with real_vllm(folder, model) as door:
        yield SimpleNamespace(model=model, door=door)


@pytest.fixture
def relay(real):
    with Relay(real.door) as relay:
        yield relay


@pytest.fixture(scope="module")
def probe(real, tmp_path_factory):
    from trainer.network import Blueprint
    from trainer.probe import make_probe
    from trainer.sharding import Ranks
    from trainer.step import Learner

    blobs = Blobs(tmp_path_factory.mktemp("probe"))
    plan = Blueprint(model=str(real.model), revision="sha256:", dtype="float32", rank=4, alpha=4, seed=0)
    event = make_probe(Learner(plan, Ranks()), blobs)
    return event, blobs.path(event.adapter_hash)


@contextlib.asynccontextmanager
async def opened(real, work, *relays, **more):
    more = {"model": f"vllm/{real.model}", "context_tokens": 2048} | more
    settings = AgentSettings(base_url=tuple(relay.url for relay in relays), **more)
    async with open_models([settings], Blobs(work), work) as models:
        yield Subject(models[settings], settings, Blobs(work))


class TestVllm(PolicyConformance):
    tolerance = 0.1  # vLLM keeps an adapter in 16 bits

    @pytest.fixture
    async def subject(self, real, relay, tmp_path):
        async with opened(real, tmp_path, relay) as subject:
            yield subject
        assert relay.adapters() == set() and not list(tmp_path.glob("adapters-*"))

    async def test_an_adapter_stays_until_its_last_request_is_answered(self, subject, real, relay, tmp_path):
        policy, arrived, go = subject.caller.model, threading.Event(), threading.Event()
        old, new = (make_adapter(real.model, tmp_path / f"{seed}", seed) for seed in (1, 2))
        await policy.serve(1, old)
        (old_name,) = relay.adapters()

        def hold_up(path, body):
            if path == "/completions":
                arrived.set()
                go.wait(120)

        async def slow():
            tokens = await self.tokens(subject, weights="latest")
            assert tokens.version == 1 and self.follows(subject, tokens, old)

        relay.meddle = hold_up
        async with anyio.create_task_group() as group:
            group.start_soon(slow)
            await anyio.to_thread.run_sync(arrived.wait, 120)
            await policy.serve(2, new)
            held = relay.adapters()
            go.set()
        assert old_name in held and len(relay.sent("/completions")) == 1
        assert relay.adapters() == held - {old_name}
        assert len(list(tmp_path.glob("adapters-*/*"))) == 1

    async def test_a_server_that_has_lost_the_adapter_gets_it_again(self, subject, real, relay, tmp_path):
        await subject.caller.model.serve(1, blob := make_adapter(real.model, tmp_path / "adapter", 1))
        relay.ask("/v1/unload_lora_adapter", {"lora_name": relay.adapters().pop()})
        assert self.follows(subject, await self.tokens(subject, weights="latest"), blob)

    async def test_a_rollout_keeps_to_one_server_until_that_one_fails(self, real, relay, tmp_path):
        with Relay(real.door) as other:
            async with opened(real, tmp_path, relay, other) as subject:
                for seed in [*range(24)] * 2:
                    await subject.reply(key=f"rollout {seed}", seed=seed, max_tokens=1, tools=())
                here, there = ({body["seed"] for body in r.sent("/completions")} for r in (relay, other))
                assert here and there and not here & there
                other.meddle = lambda path, body: 503
                await subject.caller.model.serve(1, blob := make_adapter(real.model, tmp_path / "a", 1))
                tokens = await self.tokens(subject, key=f"rollout {min(there)}", weights="latest")
                assert self.follows(subject, tokens, blob)

    async def test_a_rollout_leaves_a_server_that_hangs(self, real, relay, tmp_path):
        first, over = threading.Semaphore(1), threading.Event()

        def hang_once(path, body):
            return over.wait(120) and 503 if path == "/completions" and first.acquire(False) else None

        with Relay(real.door) as other:
            relay.meddle = other.meddle = hang_once
            async with opened(real, tmp_path, relay, other) as subject:
                async with anyio.create_task_group() as group:
                    group.start_soon(subject.reply)
                    while not relay.sent("/completions") + other.sent("/completions"):
                        await anyio.sleep(0.01)
                    group.cancel_scope.cancel()  # as `request_timeout` does
                over.set()
                await subject.reply()
            assert len(relay.sent("/completions")) == len(other.sent("/completions")) == 1

    async def test_an_engine_that_dies_while_it_loads_an_adapter_is_an_outage(
        self, subject, real, relay, tmp_path, monkeypatch
    ):
        dead = b'{"error": {"message": "EngineCore encountered an issue. See stack trace (above)."}}'
        with monkeypatch.context() as patch:
            patch.setattr(relay, "ask", lambda path, body: (500, dead))
            await subject.caller.model.serve(1, blob := make_adapter(real.model, tmp_path / "adapter", 1))
        assert self.follows(subject, await self.tokens(subject, weights="latest"), blob)

    async def test_the_probe_passes_on_a_server_that_computes_what_the_trainer_does(self, subject, probe):
        await subject.caller.model.check(*probe, 0.7)

    @pytest.mark.parametrize("lost", ["", "mlp.down_proj"])
    async def test_the_probe_stops_a_server_that_drops_an_adapter_or_a_part(
        self, subject, probe, tmp_path, lost
    ):
        from safetensors.torch import load_file

        from trainer.checkpoint import to_bytes

        event, blob = probe
        tensors = {name: value * (lost not in name) for name, value in load_file(blob).items()}
        (tmp_path / "dropped").write_bytes(to_bytes(tensors, read_info(blob)))
        with pytest.raises(Stopped, match="does not compute what the trainer does"):
            await subject.caller.model.check(event, tmp_path / "dropped", 1.0)

    async def test_the_probe_stops_a_server_whose_logprobs_ignore_the_temperature(
        self, subject, relay, probe
    ):
        relay.meddle = lambda path, body: body.update(temperature=1.0) if path == "/completions" else None
        with pytest.raises(Stopped, match="ignore the temperature"):
            await subject.caller.model.check(*probe, 0.7)

    async def test_a_server_with_too_short_a_context_stops_the_run(self, subject):
        with pytest.raises(Stopped, match="takes 2,048 tokens, and `context_tokens` is 4,096"):
            await subject.reply(settings=replace(subject.settings, context_tokens=4096))

    async def test_a_server_of_another_model_stops_the_run(self, real, relay, tmp_path):
        async with opened(real, tmp_path, relay, model=f"vllm/{save_llama(tmp_path / 'other')}") as subject:
            with pytest.raises(Stopped, match="Check `model` and `base_url`"):
                await subject.reply()

    async def test_a_folder_that_the_server_cannot_read_stops_the_run(self, subject, real, relay, tmp_path):
        relay.meddle = lambda path, body: body.update(lora_path="/nowhere") if "/load" in path else None
        with pytest.RaisesGroup(pytest.RaisesExc(Stopped, match="adapter_folder")):
            await subject.caller.model.serve(1, make_adapter(real.model, tmp_path / "adapter", 1))


def test_three_steps_on_vllm_pass_the_audit_with_retraining(lab, real, relay):
    lab.config.write_text(f"""
        rollouts_per_task = 4
        sandbox = {{ kind = "local", network = "none", gpu = "none" }}
        judge = {{ harness = "command", command = "echo 0.$(shuf -i 1000-9999 -n 1)", draws = 1 }}
        train = {{ steps = 3, tasks_per_step = 1, lora_rank = 4, learning_rate = 0.01, max_staleness = 1 }}
        [agent]
        model = "vllm/{real.model}"
        base_url = "{relay.url}"
        context_tokens = 2048
        turn_tokens = 24
        dtype = "float32"
        system_prompt = "short.md"
        task_prompt = "short.md"
        adapter_folder = "shared"
    """)
    (lab.folder / "short.md").write_text("{{ caption }}")
    lab.run()
    assert relay.sent("/completions")[0]["echo"]  # the probe comes before any rollout
    names = [body["lora_name"] for body in relay.sent("/load_lora_adapter")]
    assert len(set(names)) == len(names) == 4 and relay.adapters() == set()
    assert all(
        body["lora_path"].startswith(f"{lab.folder}/shared/") for body in relay.sent("/load_lora_adapter")
    )
    assert lab.column("SELECT min(policy_version) FROM turns WHERE rollout_id LIKE 's3.%'")[0] >= 1
    assert lab.sql("SELECT count(DISTINCT adapter_hash), max(masked_share) FROM steps") == [(3, 0)]
    assert lab.column("SELECT js_divergence FROM steps WHERE step = 1")[0] < 1e-5
    assert "identical adapter: 3" in lab.cli("audit", lab.out, "--retrain").stdout


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("temperature", "key", "said"),
    [(2.5, "", "agent.temperature"), (0.001, "", "agent.temperature"), (1, "a\nb", "VLLM_API_KEY")],
)
async def test_what_no_server_would_take_is_refused_at_the_start(
    tmp_path, monkeypatch, temperature, key, said
):
    monkeypatch.setenv("VLLM_API_KEY", key)
    with pytest.raises(BadInput, match=said):
        async with opened(SimpleNamespace(model=tmp_path), tmp_path, temperature=temperature):
            pass


def test_serve_prints_the_flags_that_the_configuration_needs(lab):
    changes = ("--set=train.lora_rank=100", "--vllm-args=--tensor-parallel-size 8", "--dry-run")
    words = shlex.split(lab.cli("serve", ROOT / "examples/faraday.toml", *changes).stdout)
    flags = dict(itertools.pairwise(words))
    assert (flags["serve"], flags["--host"], flags["--port"]) == ("Qwen/Qwen3.6-27B", "127.0.0.1", "8000")
    assert (flags["--max-model-len"], flags["--max-lora-rank"]) == ("131072", "128")
    assert (flags["--tensor-parallel-size"], flags["--api-server-count"]) == ("8", "1")
    assert "starts a vllm/ model" in lab.cli("serve", lab.config, status=2).stderr
