"""History to Gemini contents."""

import re
from collections.abc import Sequence
from typing import Any

from ...log.blocks import Attachment, Block, OtherBlock, Reasoning, Text, ToolCall
from ...log.messages import Message
from ...log.values import thaw
from ..encoder import Call, Encoder
from ..media import PDF, Media, omitted
from ..native import Json, arguments_object, data_of, json_object, without

NAME = "gemini"
SIGNATURE, NO_ID, WHOLE_RESPONSE = "thought_signature", "no_id", "whole_response"
NO_SIGNATURE = "skip_thought_signature_validator"
"""Google documents this value as the signature for a call that no Gemini model signed."""

_BESIDE_DATA = (SIGNATURE, "thought", "part_metadata", "media_resolution", "video_metadata", "speech_metadata")
"""These fields of a part go back with its data. Others are only logged, since the SDK refuses unknown ones."""
_MEDIA_TYPE = re.compile(rf"image/(png|jpeg|webp|heic|heif)$|audio/|video/|{PDF}$")


class GeminiEncoder(Encoder):
    provider, items_key = NAME, "contents"
    illegal_in_name = re.compile(r"[^a-zA-Z0-9_.:-]")
    longest_name = 128
    alternates = system_apart = True

    def body(self, items: list[Json], tools: Any, settings: Json) -> Json:
        config = without({"system_instruction": "\n\n".join(self.system) or None, "tools": tools})
        return {"contents": items, "config": config | settings}

    def user(self, content: Sequence[Block]) -> list[Json]:
        return _user(self.parts(content))

    def assistant(self, message: Message, calls: list[Call]) -> list[Json]:
        remaining = iter(calls)
        parts: list[Json] = []
        for block in message.content:
            data = data_of(block, NAME)
            own = {} if data is None else thaw(without(data, NO_ID))
            if own and not isinstance(block, OtherBlock):
                own = {name: value for name, value in own.items() if name in _BESIDE_DATA}
            if isinstance(block, ToolCall):
                call = next(remaining)
                part = {"function_call": {**_identity(call), "args": arguments_object(block.arguments)}, **own}
                # Only the current turn is checked, but leaving it out later would change the prefix.
                parts.append(part | {SIGNATURE: own.get(SIGNATURE) or NO_SIGNATURE} if call is calls[0] else part)
            elif isinstance(block, Text) and (block.text.strip() or SIGNATURE in own):
                parts.append({"text": block.text, **own})
            elif isinstance(block, Reasoning) and data is not None and (block.text or SIGNATURE in own):
                parts.append({"text": block.text, "thought": True, **own})
            elif isinstance(block, Attachment):
                found = self.parts([block])[:1] if data is not None else [omitted(block)]
                parts += [{"text": part} if isinstance(part, str) else part | own for part in found]
            elif isinstance(block, OtherBlock) and own:
                parts.append(own)
        for part in parts:
            if not part.get("thought") and part.get("text") != "":
                return [{"role": "model", "parts": parts}]
        return []

    def results(self, calls: list[Call]) -> list[Json]:
        responses: list[str | Json] = []
        moved: list[str | Json] = []
        for call in calls:
            text, parts = self.output(call.result)
            response = json_object(text) if _marked(call.result, WHOLE_RESPONSE) else None
            if response is None:
                response = {"error" if call.result.is_error else "output": text}
            responses.append({"function_response": {**_identity(call), "response": response}})
            if parts:
                moved += self.moved_attachments(call, parts)
        return _user(responses) + _user(moved)

    def attachment(self, found: Media) -> Json | None:
        if found.body is None:
            return {"file_data": without({"file_uri": found.url, "mime_type": found.media_type or None})}
        if _MEDIA_TYPE.match(found.media_type):
            return {"inline_data": {"mime_type": found.media_type, "data": found.base64}}
        return None


def _identity(call: Call) -> Json:
    return {"name": call.name} if _marked(call.block, NO_ID) else {"id": call.id, "name": call.name}


def _marked(block: Block, mark: str) -> bool:
    data = data_of(block, NAME)
    return data is not None and bool(data.get(mark))


def _user(parts: list[str | Json]) -> list[Json]:
    return [{"role": "user", "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}] if parts else []
