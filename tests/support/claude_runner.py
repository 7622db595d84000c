"""This runs the Claude Agent SDK's bundled CLI against a model server on loopback.

The SDK hands its whole environment to the CLI. So it runs in a child process, whose environment is built from nothing.
"""

import asyncio
import os
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import claude_agent_sdk as sdk

import turnlog
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore

from .children import Child, tell
from .model_server import ModelServer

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
def _process(folder, server, main):
    """Start a process that runs `main`. It has a new, empty home."""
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
    }
    if key := os.environ.get("TURNLOG_ENCRYPTION_KEY"):
        environment["TURNLOG_ENCRYPTION_KEY"] = key

    def work():
        os.setsid()
        os.chdir(project)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = None
        asyncio.run(main())

    with Child(work) as child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, 9)


def runner(folder, url, server, *prompts, use_query=False, description="Refund an order.", **options):
    """Start a process that sends each prompt, and tells each result."""

    async def program(agent):
        if use_query:
            await _report(agent.query(prompts[0], **options))
            return
        async with agent.sessions.client(agent.options(**options)) as client:
            for prompt in prompts:
                await client.query(prompt)
                await _report(client.receive_response())

    return _process(folder, server, lambda: _serve(str(url), program, description))


def run(folder, url, server, *prompts, **options):
    """Run the prompts to their end, and return the result of each."""
    with runner(folder, url, server, *prompts, **options) as child:
        return child.join()


def run_program(folder, url, server, program):
    """Run `program(agent)` to its end, where `agent` is an `Agent`, and return what it told."""
    with _process(folder, server, lambda: _serve(str(url), program, "Refund an order.")) as child:
        return child.join()


class Agent:
    """An agent has a store, one adapter, and a tool that refunds. `on_refund` is awaited in that tool."""

    def __init__(self, store, description):
        self.store, self.sessions = store, TurnlogSessionStore(store, labels={"user": "ann"})
        self._tool = sdk.tool("refund", description, {"order": str})(self._refund)

    async def on_refund(self):
        pass

    async def _refund(self, arguments):
        with Path("refunds.txt").open("a") as refunds:
            print(arguments["order"], file=refunds)
        if arguments["order"] == "stuck":
            await asyncio.Event().wait()
        await self.on_refund()
        return {"content": [{"type": "text", "text": f"Refunded {arguments['order']}."}]}

    def options(self, builtins=(), **options):
        return sdk.ClaudeAgentOptions(
            model="claude-sonnet-4-5",
            tools=["Agent", *builtins],
            allowed_tools=["Agent", *builtins, "mcp__shop__refund"],
            mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[self._tool])},
            agents={"clerk": sdk.AgentDefinition("Handles refunds.", "You handle refunds.")},
            setting_sources=[],
            **options,
        )

    def query(self, prompt, *, bare=False, **options):
        """With `bare`, the adapter is passed to the SDK's own `query` by hand."""
        if bare:
            return sdk.query(prompt=prompt, options=self.options(session_store=self.sessions, **options))
        return self.sessions.query(prompt=prompt, options=self.options(**options))


async def _serve(url, program, description):
    async with await turnlog.aopen(url) as store:
        await program(Agent(store, description))


async def _report(messages):
    async for message in messages:
        assert not isinstance(message, sdk.MirrorErrorMessage), message
        if isinstance(message, sdk.ResultMessage):
            tell({"text": message.result, "id": message.session_id, "usage": message.model_usage})
