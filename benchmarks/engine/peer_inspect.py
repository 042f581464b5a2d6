"""Inspect AI on the workload, tuned: no display or live buffer, one flush of its log, uvloop and aiohttp."""

import asyncio
import os
import sys

from workload import FILE_TEXT, PROMPT


def main(url: str, rollouts: int, turns: int, folder: str) -> None:
    os.environ.update(XDG_DATA_HOME=folder, XDG_CACHE_HOME=folder)
    import uvloop
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import Tool, tool
    from openai import DefaultAioHttpClient

    @tool
    def read_file() -> Tool:
        async def execute(file_path: str) -> str:
            """Read a file.

            Args:
                file_path: The file to read.
            """
            return FILE_TEXT

        return execute

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    samples = [Sample(input=PROMPT, id=index + 1) for index in range(rollouts)]
    (log,) = eval(
        Task(dataset=samples, solver=[use_tools(read_file()), generate()]),
        model=f"openai-api/mock/mock-{turns}",
        model_base_url=url,
        model_args={"http_client": DefaultAioHttpClient()},
        display="none",
        log_dir=folder,
        log_realtime=False,
        log_buffer=rollouts,
        ctl_server=False,
        max_connections=rollouts,
        max_samples=rollouts,
    )
    sys.exit(log.status != "success")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
