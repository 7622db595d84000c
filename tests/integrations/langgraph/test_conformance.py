import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

import turnlog
from turnlog.integrations.langgraph import TurnlogSaver


def test_langgraphs_conformance_suite_passes_with_every_optional_capability(url):
    with turnlog.open(url) as store:

        @checkpointer_test(name="TurnlogSaver")
        async def saver():
            yield TurnlogSaver(store)

        results = asyncio.run(validate(saver)).results
        assert store.live() == []
    assert {"copy_thread", "prune", "delete_for_runs"} < results.keys()
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
