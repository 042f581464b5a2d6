from events.rollout import GroupPlanned, WorkspaceSaved
from events.run import RunStarted
from events.settings import Settings, TrainSettings
from events.training import BatchClosed, StepTaken
from events.workspace import File
from projections.pruning import Holdings
from tests.engine.school import METRICS

MIB, GIB = 2**20, 2**30
SIZES = {"adapter": 4 * GIB, "state": 8 * GIB, "code": MIB, "data": 60 * MIB, "plot": 100_000, "list": 0}


def test_the_papers_52720_rollouts_keep_the_disk_bounded_by_default():
    disk = {}

    def store(kind, owner):
        disk[name := f"{kind} {owner}"] = SIZES[kind]
        return name

    def files_of(manifest):
        return [
            File(f"task/{kind}", size=SIZES[kind], digest=store(kind, manifest)) for kind in ("code", "data")
        ]

    holdings, peak = Holdings(files_of), 0
    settings = Settings(train=TrainSettings())
    holdings.apply(RunStarted(format=1, settings=settings, tasks=(), prompts={}, versions={}))
    for step in range(1, 660):
        plan = GroupPlanned(
            group=f"s{step}", task_id="", task_version=1, purpose="training", step=step, size=80
        )
        holdings.apply(plan)
        for name in plan.rollout_ids:
            saved = {"manifest": store("list", name), "plot": store("plot", name)}
            holdings.apply(WorkspaceSaved(rollout_id=name, attempt=1, **saved))
        holdings.apply(BatchClosed(step=step, groups=(plan.group,)))
        blobs = {"adapter_hash": store("adapter", step), "optimizer_hash": store("state", step)}
        numbers = dict.fromkeys((*METRICS, "mean_reward", "staleness", "tokens"), 0)
        holdings.apply(StepTaken(step=step, batch_digest="", **blobs, **numbers))
        peak = max(peak, sum(disk.values()))
        for event in list(holdings.excess(disk.__getitem__)):
            holdings.apply(event)
            for digest in event.digests:
                del disk[digest]

    assert peak < 300 * GIB  # of the 10,900 that were written
    assert (
        sum(name.startswith("plot") for name in disk)
        == sum(name.startswith("code") for name in disk)
        == 52_720
    )
    assert {f"state {step}" for step in (*range(50, 660, 50), 658, 659)} <= disk.keys()
