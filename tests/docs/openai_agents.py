import asyncio
from contextlib import closing

from agents import Runner, SQLiteSession

from tests.support.agents_sdk import make_agent


def prepare(request):
    with closing(SQLiteSession("chat-7", "conversations.db")) as old:
        asyncio.run(Runner.run(make_agent(), "weather photo", session=old))
    return {"agent": make_agent()}
