"""verifiers on the workload, with its in-process `ToolEnv`, saving its results."""

import asyncio
import sys
from pathlib import Path

import verifiers
from datasets import Dataset
from workload import FILE_TEXT, PROMPT


async def read_file(file_path: str) -> str:
    """Read a file.

    Args:
        file_path: The file to read.
    """
    return FILE_TEXT


def main(url: str, rollouts: int, turns: int, folder: str) -> None:
    dataset = Dataset.from_list([{"question": PROMPT, "answer": ""}] * rollouts)
    environment = verifiers.ToolEnv(dataset=dataset, tools=[read_file], max_turns=turns + 1)
    client = verifiers.ClientConfig(api_base_url=url, api_key_var="MOCK_API_KEY", connect_timeout=60)
    quiet = {"on_start": lambda *_: None, "on_progress": lambda *_: None}
    asyncio.run(
        environment.evaluate(
            client, f"mock-{turns}", save_results=True, results_path=Path(folder, "results"), **quiet
        )
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
