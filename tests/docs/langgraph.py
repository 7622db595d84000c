from langgraph.checkpoint.sqlite import SqliteSaver

from tests.support.langgraph_agent import agent, prompt


def prepare(request):
    with SqliteSaver.from_conn_string("checkpoints.db") as old:
        agent(old).invoke(prompt("lookup", "a"), {"configurable": {"thread_id": "support-7"}})
    return {"builder": agent(None).builder}
