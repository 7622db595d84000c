import jsonschema
from fastapi.openapi.models import OpenAPI

from tests.server.test_access import BODIES
from tests.support.server import following
from tests.support.sessions import call, play_turn


def test_every_reply_fits_the_description(store, api):
    with store.create("s") as session:
        play_turn(session)
    store.fork("s").close()
    with store.resume("s") as session, session.turn("Refund.") as turn, turn.step() as step:
        step.defer(step.reply(content=[call("refund")]).tool_calls[0])
    store.withdraw("s", store.submit("s", "withdrawn", key="early").key)
    store.send("s", "waiting")
    last_reply = store.page("s").messages[-1].seq
    description = api.get("/api/openapi.json").json()
    OpenAPI.model_validate(description)

    def check(value, part, media_type="application/json"):
        jsonschema.validate(value, part["content"][media_type]["schema"] | {"components": description["components"]})

    checked = set()
    for template, methods in description["paths"].items():
        for method, operation in methods.items():
            path, name = template.format(id="s", hash="0" * 64), operation["operationId"]
            if path.endswith("/follow"):
                with following(api, path, params={"after": -1}) as frames:
                    for _ in range(3 if "{id}" in template else 1):
                        check(next(frames), operation["responses"]["200"], "text/event-stream")
            else:
                if name in BODIES:
                    check(BODIES[name], operation["requestBody"])
                query = {"q": "prompt", "key": "early", "group": "queued", "seq": last_reply, "styled": True}
                reply = api.request(method, path, params=query, json=BODIES.get(name))
                assert reply.is_success == (name != "blob")
                if reply.content:
                    check(
                        reply.json(), operation["responses"][str(reply.status_code) if reply.is_success else "default"]
                    )
            checked.add(name)
    assert checked >= {
        "sessions",
        "page",
        "follow",
        "follow_list",
        "blob",
        "rename",
        "fork",
        "delete",
        "send",
        "cancel",
        "outcome",
        "approvals",
        "inbox",
        *BODIES,
    }
