import anthropic
import openai
from google import genai

from tests.support.model_server import ModelServer


def prepare(request):
    server = ModelServer().__enter__()
    request.addfinalizer(server.__exit__)
    return {
        "client": openai.OpenAI(base_url=f"{server.url}/v1", api_key="none"),
        "claude": anthropic.Anthropic(base_url=server.url, api_key="none"),
        "google": genai.Client(api_key="none", http_options={"base_url": server.url}),
        "MODEL": "m",
        "TOOLS": [{"type": "function", "function": {"name": "read_log", "parameters": {"type": "object"}}}],
        "run_tool": lambda name, arguments: "error: missing semicolon",
    }
