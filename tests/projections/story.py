"""A real evaluation, in real sandboxes, whose agent, judge and paper all write markup and escape codes."""

import functools
import itertools
import shlex

from events.conversation import Message, ToolCall
from events.event import Usage
from events.gateway import HostContacted, ModelCalled
from events.log.writer import open_writer
from projections.views import VIEWS
from tests.lab import Lab, make_task
from tests.scripted import Scripted, call, say, shell, verdict

MARKUP = """<img src=x onerror=alert(1)>"'></pre></textarea><script>alert(2)</script>{{7*7}}"""
PLOT = """from PIL import Image, ImageDraw
image = Image.new("RGB", (600, 400), "white")
ImageDraw.Draw(image).line([(20, 20), (200, 250), (580, 380)], "navy", 4)
image.save("plot.png")"""
PATCH = "*** Begin Patch\n*** Add File: plot.py\n+{}\n*** End Patch".format(PLOT.replace("\n", "\n+"))
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.org commit -qm"


def _agent(qualities, asked):
    if asked.turn == 0:
        return say("I will draw it.", call("apply_patch", input=PATCH), reasoning_content=f"Hm. {MARKUP}")
    if asked.turn == 1:
        quality, text = next(qualities), shlex.quote(MARKUP)
        command = f"""which wget >/dev/null; git init -q; python plot.py; {COMMIT} 'First plot'
sed -i s/navy/red/ plot.py; python plot.py; echo {text} | tee writeup.md page.html > '<b>x.svg'
ln -s /etc/passwd out; ln -s writeup.md notes; echo {quality} > quality; {COMMIT} {text}
printf 'needle-{quality} "é" \\033[31m'"""
        return say("=SUM(1)", shell(command), call("read_file", file_path="missing"))
    return say(f"Done.\u2028{MARKUP}")


def _judge(asked):
    if not asked.turn:
        return say("Looking.", shell("cat quality"))
    quality = next(m["content"] for m in asked["messages"] if m["role"] == "tool").strip()[-1]
    return say("No verdict.") if quality == "0" else verdict(int(quality) / 4, [1, 6, 0])


def story(tmp_path_factory):
    """The run's folder. Its four rollouts have the rewards 0.25, 0.5, 0.75 and none. Only read it."""
    return _told(tmp_path_factory.getbasetemp() / "story")


@functools.cache
def _told(folder):
    with Scripted() as server:
        lab = Lab(folder, server)
        make_task(lab.tasks / "two", caption=f"Figure 2: {MARKUP}", rubric=f"Be strict. {MARKUP}")
        server.scripts |= {"agent": functools.partial(_agent, itertools.cycle("1230")), "judge": _judge}
        lab.run('only=["two"]', "rollouts_per_task=4", "judge.draws=2")
    ((name, attempt),) = lab.sql("SELECT rollout_id, attempt FROM rollouts WHERE reward = 0.75")
    ids = {"rollout_id": name, "attempt": attempt, "actor": "agent"}
    step = functools.partial(
        ModelCalled, **ids, turn=1, path="/v1/responses", thread="a", usage=Usage(role="coding_agent")
    )
    listing = Message("assistant", "Listing.", calls=(ToolCall("c", "exec_command", '{"cmd": "ls -inner"}'),))
    with open_writer(lab.out, VIEWS) as writer:
        writer.append(
            step(heard=(Message("user", "Draw the plot."),), reply=listing),
            step(heard=(Message("tool", MARKUP, call_id="c"),), reply=Message("assistant", "Drawn.")),
            HostContacted(**ids, host="data.example.org", port=443, allowed=False),
        )
    return lab.out
