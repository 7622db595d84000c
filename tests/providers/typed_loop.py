"""Never run, only type-checked: a request goes to each official client with no cast, and a typo does not."""

import anthropic as anthropic_sdk
import openai
from google import genai

import turnlog
from turnlog.providers import anthropic, gemini, openai_chat, openai_responses

TOOLS = [{"type": "function", "function": {"name": "read"}}]


def main(client: openai.OpenAI, claude: anthropic_sdk.Anthropic, google: genai.Client) -> None:
    session = turnlog.open("agent.db").open_session("support-42")
    with session.turn("Why does the build fail?") as turn, turn.step() as step:
        request = openai_chat.request(session, model="m", tools=TOOLS)
        reply = openai_chat.record(step, client.chat.completions.create(**request, stream=True))
        for call in reply.tool_calls:
            with step.tool(call) as run:
                run.result(call.name + call.arguments)
        client.responses.create(**openai_responses.request(session, model="m"), stream=True).close()
        claude.messages.create(**anthropic.request(session, model="m"), stream=True).close()
        gemini.record(step, google.models.generate_content_stream(**gemini.request(session, model="m")))
        print(request["mesages"])  # type: ignore[typeddict-item]
        print(reply.txet)  # type: ignore[attr-defined]
