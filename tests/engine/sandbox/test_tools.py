"""Conformance: what each tool answers, above all to a bad call."""

import asyncio
import json
import os
import time
from pathlib import Path

import pytest

from engine.sandbox.seam import Exit, run_program
from tests.engine.sandbox.rig import guest_above, processes_of, unique_sleep, until

pytestmark = pytest.mark.anyio


async def test_shell_gives_both_streams_and_the_exit_code(agent):
    result = await agent.call("shell", command="pwd; echo bad >&2; exit 3")
    assert (result.output, result.ok) == ("Exit code: 3\n/home/agent/task\nbad\n", False)


async def test_shell_takes_a_list_of_words_and_a_folder(agent):
    await agent.sh("mkdir 'a b'")
    assert await agent.sh(["printf", "%s|", "$HOME", "x y"]) == "$HOME|x y|"
    assert await agent.sh(["bash", "-lc", "pwd; echo $PATH"], workdir="a b") == (
        f"/home/agent/task/a b\n{await agent.sh('echo $PATH')}"
    )


async def test_a_command_longer_than_one_argument_may_be_runs(agent):
    script = f"wc -c <<'END'\n{'x' * 300_000}\nEND\nshopt -q login_shell && echo login; true"
    assert await agent.sh(script) == "300001"
    assert await agent.sh(["bash", "-lc", script]) == "300001\nlogin"


async def test_past_each_cap_on_size_the_refusal_names_it(agent):
    await agent.sh("truncate -s 17M large; touch /run/replica/same-guest")
    patch = "*** Begin Patch\n*** Update File: large\n+x\n*** End Patch"
    assert "16 MiB" in (await agent.call("apply_patch", input=patch)).output
    huge = "x" * (41 << 20)
    assert "40 MiB" in (await agent.sandbox.call("huge", "shell", huge, 60)).output
    _, end = await run_program(agent.sandbox, "huge input", ["cat"], stdin=huge)
    assert end.code == 126 and "40 MiB" in end.stderr
    await agent.sh("test -e /run/replica/same-guest")


async def test_python_plots_and_git_commits_with_no_setting_up(agent):
    code = "import numpy, pymupdf, matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('plot.png')"
    await agent.sh(f'python -c "{code}" && git init -q && git add . && git commit -qm plot')
    image = (await agent.call("view_image", path="plot.png")).image
    assert image.startswith(b"\x89PNG") and image == (agent.task / "plot.png").read_bytes()


BAD_CALLS = [
    ("shell", "{", "not valid JSON"),
    ("shell", "[" * 100_000, "not valid JSON"),
    ("shell", '"ls"', "one JSON object"),
    ("shell", "", "`command` is missing"),
    ("shell", '{"cmd": "ls"}', "given: cmd"),
    ("shell", '{"command": 5}', "string or a list"),
    ("shell", '{"command": []}', "is empty"),
    ("shell", '{"command": "a\\u0000b"}', "NUL"),
    ("shell", '{"command": "echo \\ud800"}', "surrogate"),
    ("shell", '{"command": "echo \ud800"}', "surrogate"),
    ("shell", '{"command": ["no-such-program", "x"]}', "Cannot run 'no-such-program'"),
    ("shell", '{"command": "ls", "workdir": "nowhere"}', "Give another `workdir`"),
    ("shell", '{"command": "ls", "timeout_ms": -1}', "positive number"),
    ("shell", '{"command": "ls", "timeout_ms": NaN}', "positive number"),
    ("shell", '{"command": "ls", "background": "maybe"}', "true or false"),
    ("browse", "{}", "The tools are shell"),
    ("read_file", '{"file_path": "nothing"}', "No such file"),
    ("read_file", '{"file_path": "pipe"}', "not a regular file"),
    ("read_file", '{"file_path": "/dev/zero"}', "not a regular file"),
    ("read_file", '{"file_path": "."}', "is a folder"),
    ("read_file", '{"file_path": "loop"}', "symbolic links"),
    ("read_file", '{"file_path": "binary"}', "is not text"),
    ("read_file", '{"file_path": "text", "offset": 9}', "past the end"),
    ("read_file", '{"file_path": ["text"]}', "must be a string"),
    ("read_file", '{"file_path": "/proc/self/mem"}', "Permission denied"),
    ("list_dir", '{"dir_path": "text"}', "Not a directory"),
    ("grep_files", '{"pattern": "("}', "not a valid regular expression"),
    ("grep_files", '{"pattern": "[[:digits:]]"}', "The classes are alnum"),
    ("grep_files", json.dumps({"pattern": "x", "include": "{a,b}" * 1500}), "pairs of braces"),
    ("grep_files", '{"pattern": "x", "path": "pipe"}', "not a regular file"),
    ("view_image", '{"path": "pipe"}', "not a regular file"),
    ("view_image", '{"path": "giant"}', "larger than"),
    ("apply_patch", '{"input": "diff --git"}', "*** Begin Patch"),
    (
        "apply_patch",
        '{"input": "*** Begin Patch\\n*** Add File: pipe\\n+x\\n*** End Patch"}',
        "not a regular",
    ),
    ("apply_patch", '{"input": "*** Begin Patch\\n*** Add File: /usr/x\\n+x\\n*** End Patch"}', "Read-only"),
    ("job_output", '{"job_id": "job-99"}', "no job"),
    ("kill_job", "{}", "`job_id` is missing"),
]


async def test_every_bad_call_gets_a_result_that_names_the_fault(agent):
    await agent.sh(r"mkfifo pipe; ln -s loop loop; printf 'a\0' >binary; echo x >text; truncate -s 1G giant")
    await agent.sh("touch /run/replica/same-guest")
    for number, (name, arguments, expected) in enumerate(BAD_CALLS):
        result = await agent.sandbox.call(f"bad-{number}", name, arguments, 60)
        assert not result.ok and expected in result.output, (name, arguments[:80], result.output)
    await agent.sh("test -e /run/replica/same-guest")


async def test_numbers_and_flags_may_come_as_text_or_null(agent):
    assert await agent.sh("echo x", timeout_ms="60000", background="False", workdir=None) == "x"
    assert await agent.sh("echo x", timeout_ms=10**400) == "x"


async def test_a_command_that_waits_for_input_gets_none(agent):
    assert await agent.sh(
        "cat; read line || echo no input; cat /dev/tty 2>/dev/null || echo no terminal"
    ) == ("no input\nno terminal")


async def test_bytes_that_are_no_text_are_replaced(agent):
    assert await agent.sh(r"printf 'a\xff\0b' | tee >(tr -d '\0' >latin); sleep 0.1") == "a\ufffd\ufffdb"
    assert (await agent.call("read_file", file_path="latin")).output == "L1: a\ufffdb"


async def test_a_flood_keeps_its_head_and_tail_in_bounded_memory(agent):
    marker = unique_sleep()
    output = await agent.sh(f"{marker} & echo first; yes | head -c 300000000; echo last")
    assert output.startswith("first\n") and output.endswith("\nlast") and len(output) < 50_000
    status = Path(f"/proc/{guest_above(processes_of(marker)[0])}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 60_000


async def test_a_timeout_gives_the_output_so_far_and_ends_even_daemons(agent):
    child, bystander = unique_sleep(), unique_sleep()
    await agent.sh(f"nohup {bystander} &")
    command = (
        f"trap '' TERM; {child} & (setsid {child} &); (env -i setsid nohup {child} &); echo so far; {child}"
    )
    call = asyncio.ensure_future(agent.call("shell", command=command, timeout_ms=1500))
    await until(lambda: len(processes_of(child)) == 4 or call.done())
    result = await call
    assert not result.ok and result.output.startswith("Timed out") and "so far" in result.output
    await until(lambda: not processes_of(child))
    assert processes_of(bystander)


async def test_a_child_that_holds_the_pipe_does_not_hold_the_call(agent):
    assert (
        await agent.sh("(until test -e go; do sleep 0.05; done; echo late; touch done) & echo now") == "now"
    )
    await agent.sh("touch go")
    await until((agent.task / "done").exists)


async def test_no_call_outlasts_the_time_that_is_left(agent):
    await agent.sh(f"echo {'a' * 60} >text")
    slow = await agent.call("shell", seconds_left=0.2, command="sleep 100", timeout_ms=10**6)
    backtracking = await agent.call("grep_files", seconds_left=0.3, pattern="(a+)+b")
    assert "Timed out" in slow.output and "took too long" in backtracking.output


async def test_commands_can_read_the_deadline(agent):
    before = time.time()
    deadline = float(await agent.sh("cat /run/replica/deadline", seconds_left=5000))
    assert before + 4999 <= deadline <= time.time() + 5001


async def test_no_time_out_runs_out_while_the_clock_is_held(agent):
    agent.sandbox.hold()
    assert await agent.sh("sleep 0.5; echo on time", timeout_ms=100, seconds_left=0.1) == "on time"
    call = asyncio.ensure_future(agent.call("shell", command="touch started; sleep 100", seconds_left=0.1))
    await until((agent.task / "started").exists)
    agent.sandbox.release(0.7)
    released = time.monotonic()
    assert "Timed out" in (await call).output and time.monotonic() - released > 0.6


async def test_calls_run_side_by_side(agent):
    await agent.sh("mkfifo meeting")
    assert await asyncio.gather(agent.sh("cat meeting"), agent.sh("echo met >meeting")) == ["met", ""]


async def test_a_call_runs_once_however_often_it_is_sent(agent):
    arguments = json.dumps({"command": "echo x >>count; sleep 0.1; echo $RANDOM"})
    results = await asyncio.gather(*(agent.sandbox.call("once", "shell", arguments, 60) for _ in range(2)))
    assert results[0] == results[1] == await agent.sandbox.call("once", "shell", arguments, 60)
    assert (agent.task / "count").read_text() == "x\n"


async def test_a_job_is_reported_once_when_it_ends(agent):
    started = await agent.call("shell", command="mkfifo go; echo early; cat go; exit 4", background=True)
    job = started.output.split()[-1]
    await until((agent.task / "go").exists)
    assert started.started_job and await agent.sandbox.next_job_end("too-soon", 0.2) is None
    assert "still running.\nearly" in (await agent.call("job_output", job_id=job)).output
    ended, _ = await asyncio.gather(agent.sandbox.next_job_end("wait", 60), agent.sh("echo late >go"))
    assert ended == f"Job {job} has ended. Exit code: 4\nearly\nlate\n"
    assert await agent.sandbox.next_job_end("wait", 60) == ended
    assert await agent.sandbox.next_job_end("wait-again", 60) is None


async def test_kill_job_ends_the_job_and_its_children(agent):
    child = unique_sleep()
    started = await agent.call("shell", command=f"(setsid {child} &); {child}", background=True)
    job = started.output.split()[-1]
    await until(lambda: len(processes_of(child)) == 2)
    assert "has ended" in (await agent.call("kill_job", job_id=job)).output
    await until(lambda: not processes_of(child))
    assert await agent.sandbox.next_job_end("after-kill", 60) is None


async def test_read_file_pages_through_small_and_large_files(agent):
    await agent.sh(r"seq 5 >small; seq 400000 >large; head -c 3000000 /dev/zero | tr '\0' x >wide; : >empty")
    small = await agent.call("read_file", file_path="small", offset=2, limit=2)
    assert small.output == "L2: 2\nL3: 3\n[There is more: go on with offset 4.]"
    assert (
        await agent.call("read_file", file_path="~/task/large", offset=400000)
    ).output == "L400000: 400000"
    for offset in (165_668, 165_669, 165_670):  # around the line that spans the first MiB's end
        page = await agent.call("read_file", file_path="large", offset=offset, limit=1)
        assert page.output.startswith(f"L{offset}: {offset}\n")
    assert "past the end" in (await agent.call("read_file", file_path="large", offset=400_001)).output
    assert (await agent.call("grep_files", pattern="^399999$")).output == "/home/agent/task/large"
    assert (await agent.call("grep_files", pattern="^(0|$)")).output == "No matches found."
    assert len((await agent.call("read_file", file_path="large", limit=10**9)).output) <= 40_000
    assert (await agent.call("read_file", file_path="wide")).output.endswith("x [... the line goes on]")
    assert "is empty" in (await agent.call("read_file", file_path="empty")).output


async def test_list_dir_and_grep_files_find_what_is_there(agent):
    await agent.sh("mkdir -p a/b; echo 'loss = 1' >a/b/c.py; echo 'loss = 2' >n.md; ln -s . a/up; mkfifo p")
    assert (await agent.call("list_dir", dir_path=".")).output == "a/\na/b/\na/up@\nn.md\np"
    assert (await agent.call("list_dir", dir_path="a", depth=5, offset=2)).output == "b/c.py\nup@"
    for include, found in [
        ("*.py", ["a/b/c.py"]),
        ("**/*.{py,md}", ["a/b/c.py", "n.md"]),
        ("a/**", ["a/b/c.py"]),
    ]:
        output = (await agent.call("grep_files", pattern=r"^loss = \d$", include=include)).output
        assert sorted(output.split()) == [f"/home/agent/task/{name}" for name in found]
    assert (await agent.call("grep_files", pattern="gain")).output == "No matches found."


async def test_a_file_saved_on_windows_reads_like_any_other(agent):
    await agent.sh(r"printf '\xef\xbb\xbfloss\r\nend\r\n' >saved")
    assert (await agent.call("read_file", file_path="saved")).output == "L1: loss\nL2: end"
    assert (await agent.call("grep_files", pattern="^loss$")).output == "/home/agent/task/saved"


async def test_names_that_are_no_text_can_be_listed(agent):
    await agent.sh(r"touch $'a\xff'")
    assert (await agent.call("list_dir", dir_path=".")).output == "a?"


async def test_the_patches_of_one_turn_apply_in_order(agent):
    def patch(body):
        return agent.call("apply_patch", input=f"*** Begin Patch\n{body}\n*** End Patch")

    steps = [f"*** Update File: f\n-{number}\n+{number + 1}" for number in range(20)]
    results = await asyncio.gather(*map(patch, ["*** Add File: f\n0", *steps]))
    assert all(result.ok for result in results) and await agent.sh("cat f") == "20"


async def test_a_stream_gives_lines_as_they_come_and_the_same_again(agent):
    argv = ["bash", "-c", "echo x >>count; mkfifo go; cat; cat go; echo bad >&2; printf end; exit 2"]
    items = []
    async for item in agent.sandbox.stream("stream", argv, 60, stdin="é" * 200_000 + "\n"):
        items.append(item)
        if len(items) == 1:
            await agent.sh("echo second >go")
    assert items == ["é" * 200_000, "second", "end", Exit(2, "bad\n")]
    assert [item async for item in agent.sandbox.stream("stream", argv, 60)] == items
    assert (agent.task / "count").read_text() == "x\n"


async def test_a_stream_out_of_time_has_no_exit_code(agent):
    assert [item async for item in agent.sandbox.stream(os.urandom(4).hex(), ["sleep", "100"], 0.1)] == [
        Exit(None)
    ]
