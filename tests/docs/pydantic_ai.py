import asyncio

from pydantic_ai.conversation_store import InMemoryConversationStore

from tests.support.pydantic_agent import make_agent


def prepare(request):
    old, result = InMemoryConversationStore(), asyncio.run(make_agent().run("weather approved"))
    asyncio.run(old.save(result, scope="bob"))
    return {"agent": make_agent(), "old": old, "saved": result.all_messages_json()}
