"""The same load in Inspect: 64 samples, each with a tool call a second and 2 KiB results. It counts them in a file."""

import random
import sys

import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

prompt, calls = sys.argv[1], open(sys.argv[2], "ab", buffering=0)  # noqa: SIM115


@tool
def grep():
    async def execute(pattern: str):
        """Searches.

        Args:
            pattern: What for.
        """
        calls.write(b".")
        await anyio.sleep(3600 if prompt == "wait" else random.uniform(0.9, 1.1))
        return "a line of a result, 32 bytes....\n" * 64

    return execute


def reply(*_):
    output = ModelOutput.for_tool_call("mockllm/model", "grep", {"pattern": "x"})
    output.usage = ModelUsage(input_tokens=20_000, output_tokens=50, total_tokens=20_050)
    return output


task = Task([Sample(prompt) for _ in range(64)], solver=[use_tools(grep()), generate()])
eval(task, get_model("mockllm/model", custom_outputs=reply), display="full", max_samples=64, max_connections=64)
