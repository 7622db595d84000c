"""This runs the Claude Agent SDK's bundled CLI against a model server on loopback.

The SDK hands its whole environment to the CLI. So it runs in a child process, whose environment is built from nothing.
"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from .model_server import ModelServer

ROOT = Path(__file__).parents[2]
_TURNED_OFF = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
]


class ClaudeServer(ModelServer):
    """This server gives each reply an id of its own, as the API does."""

    def respond(self, provider, body):
        answer, whole, events = super().respond(provider, body)
        whole["id"] = events[0]["message"]["id"] = f"msg_{uuid4().hex}"
        return answer, whole, events


@contextmanager
def runner(folder, url, server, *prompts, **options):
    """Start a process that sends each prompt, and prints each result as a line of JSON. It has a new, empty home."""
    home, project = folder / f"home-{uuid4().hex}", folder / "project"
    (home / "config").mkdir(parents=True)
    project.mkdir(exist_ok=True)
    environment = dict.fromkeys(_TURNED_OFF, "1") | {
        "ANTHROPIC_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": server.url,
        "CLAUDE_CONFIG_DIR": str(home / "config"),
        "HOME": str(home),
        "TMPDIR": str(home),
        "PATH": os.defpath,
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
    }
    command = [sys.executable, "-m", __name__, json.dumps([str(url), prompts, options])]
    with subprocess.Popen(
        command, cwd=project, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def run(folder, url, server, *prompts, **options):
    """Run the prompts to their end, and return the result of each."""
    with runner(folder, url, server, *prompts, **options) as process:
        results = [json.loads(line) for line in process.stdout]
        assert process.wait() == 0
    return results


async def _main(url, prompts, options):
    import claude_agent_sdk as sdk

    import turnlog
    from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore

    use_query = options.pop("use_query", False)

    @sdk.tool("refund", options.pop("description", "Refund an order."), {"order": str})
    async def refund(arguments):
        with Path("refunds.txt").open("a") as refunds:
            print(arguments["order"], file=refunds)
        if arguments["order"] == "stuck":
            await asyncio.Event().wait()
        return {"content": [{"type": "text", "text": f"Refunded {arguments['order']}."}]}

    async def report(messages):
        async for message in messages:
            assert not isinstance(message, sdk.MirrorErrorMessage), message
            if isinstance(message, sdk.ResultMessage):
                result = {"text": message.result, "id": message.session_id, "usage": message.model_usage}
                print(json.dumps(result), flush=True)

    async with await turnlog.aopen(url) as store:
        sessions = TurnlogSessionStore(store, labels={"user": "ann"})
        settings = sdk.ClaudeAgentOptions(
            model="claude-sonnet-4-5",
            tools=["Agent"],
            allowed_tools=["Agent", "mcp__shop__refund"],
            mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[refund])},
            agents={"clerk": sdk.AgentDefinition("Handles refunds.", "You handle refunds.")},
            setting_sources=[],
            **options,
        )
        if use_query:
            await report(sessions.query(prompt=prompts[0], options=settings))
            return
        async with sessions.client(settings) as client:
            for prompt in prompts:
                await client.query(prompt)
                await report(client.receive_response())


if __name__ == "__main__":
    asyncio.run(_main(*json.loads(sys.argv[1])))
