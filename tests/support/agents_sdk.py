"""These helpers run a real Agents SDK agent on a fake model."""

import asyncio
from types import SimpleNamespace

from agents import Agent, Model, Runner, ShellTool, ToolOutputImage, Usage, function_tool, set_tracing_disabled
from agents.memory import OpenAIResponsesCompactionSession
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionShellToolCall, ResponseReasoningItem, ResponseUsage

import turnlog
from tests.support.killed_runs import die, kill_at_die
from turnlog.integrations.openai_agents import TurnlogSession

set_tracing_disabled(True)

SEAL = "xyz" * 20
SUMMARY = {"type": "compaction", "id": "cmp_1", "encrypted_content": "the story so far"}
PICTURE = "data:image/png;base64,iVBORw0KGgoAAQIDBAUGBwgJ"


class FakeModel(Model):
    """This model calls each tool that the prompt names, and then answers. `seen` holds each input that it was sent."""

    model = "fake"

    def __init__(self) -> None:
        self.seen: list[list] = []

    def _script(self, items: list) -> tuple[ScriptedModel, list[str]]:
        self.seen.append(items)
        words, n = items[-1].get("content", "").split() if items[-1].get("role") == "user" else [], len(items)
        calls = [_call(word, f"{word}-{n}") for word in words if word in (*TOOLS, "shell", "transfer_to_other")]
        summary = [{"type": "summary_text", "text": "Let me think it over."}]
        thought = ResponseReasoningItem(
            id=f"rs_{n}", type="reasoning", summary=summary, encrypted_content=f"sealed-{n}-{SEAL}"
        )
        output = [thought, *(calls or [assistant_message(f"The answer is {n}.", item_id=f"msg_{n}")])]
        return ScriptedModel(
            [ModelStep(output=output, usage=Usage(requests=1, input_tokens=100, output_tokens=10))]
        ), words

    async def get_response(self, system_instructions, input, *args, **options):
        return await self._script(input)[0].get_response(system_instructions, input, *args, **options)

    async def stream_response(self, system_instructions, input, *args, **options):
        script, words = self._script(input)
        async for event in script.stream_response(system_instructions, input, *args, **options):
            yield event
            if event.type == "response.output_text.delta":
                if "die-streaming" in words:
                    await die()
                if "stall" in words:
                    await asyncio.Event().wait()


def _call(name: str, id: str):
    if name == "shell":
        action = {"commands": ["make deploy"]}
        return ResponseFunctionShellToolCall(
            id=f"sh_{id}", type="shell_call", call_id=id, status="completed", action=action
        )
    return function_call(
        name, {} if name.startswith("transfer") else {"city": "Reykjavik"}, call_id=id, item_id=f"fc_{id}"
    )


async def _weather(city: str) -> str:
    return "overcast with drizzle"


async def _slow(city: str) -> str:
    await asyncio.sleep(0.02)
    return "slow but sure"


async def _photo(city: str) -> ToolOutputImage:
    return ToolOutputImage(image_url=PICTURE)


async def _fail(city: str) -> str:
    await asyncio.sleep(0.05)
    raise RuntimeError("the tool broke")


async def _hang(city: str) -> None:
    await asyncio.Event().wait()


async def _die(city: str) -> None:
    await die()


TOOLS = {
    "weather": _weather,
    "slow": _slow,
    "photo": _photo,
    "fail": _fail,
    "hang": _hang,
    "die": _die,
    "approved": _slow,
}


def make_agent(shell=lambda request: "deployed", **options) -> Agent:
    tools = [
        function_tool(tool, name_override=name, needs_approval=name == "approved", failure_error_function=None)
        for name, tool in TOOLS.items()
    ]
    model = FakeModel()
    other = Agent("other", model=model)
    return Agent("guide", model=model, tools=[*tools, ShellTool(executor=shell)], handoffs=[other], **options)


def compacting(session, meanwhile=lambda: asyncio.sleep(0), summary=(SUMMARY,)):
    """Wrap a session so that every run ends in a compaction, which costs 1,007 tokens and awaits `meanwhile`."""

    async def compact(**request):
        await meanwhile()
        details = {"input_tokens_details": None, "output_tokens_details": None}
        usage = ResponseUsage.model_construct(input_tokens=1000, output_tokens=7, total_tokens=1007, **details)
        return SimpleNamespace(output=list(summary), usage=usage)

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    return OpenAIResponsesCompactionSession(
        session.session_id, session, client=client, compaction_mode="input", should_trigger_compaction=lambda _: True
    )


async def run(session, agent, given, *, streamed=False, recorded=True):
    async def go(hooks):
        if not streamed:
            return await Runner.run(agent, given, session=session, hooks=hooks)
        result = Runner.run_streamed(agent, given, session=session, hooks=hooks)
        async for _ in hooks.stream(result) if hooks else result.stream_events():
            pass
        return result

    if not recorded:
        return await go(None)
    async with session.recording() as hooks:
        return await go(hooks)


def killed(url: str, prompt: str) -> None:
    kill_at_die(lambda: run(TurnlogSession("chat", turnlog.open(url)), make_agent(), prompt, streamed=True))
