"""Reads OpenAI's, ShareGPT's and Alpaca's logs into the messages that a chat template takes."""

import json
from contextlib import suppress
from itertools import chain, cycle
from typing import Any

import msgspec

from fairlap.benchmarks.ngram.trace import MESSAGE_KEYS, RESPONSE_KEYS
from fairlap.errors import FairlapError

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_MEDIA = "image", "audio", "video", "file"  # in the types of the parts that have no text


def read_messages(fields: dict[str, Any]) -> list[Message]:
    key = next((key for key in MESSAGE_KEYS if key in fields), "")
    given = _convert(key, fields[key], list[dict[str, Any]]) if key else _of_alpaca(fields)
    messages = [_message(f"{key}[{place}]", one) for place, one in enumerate(given)]
    if fields.get("system"):
        messages.insert(0, _message("system", {"role": "system", "content": fields["system"]}))
    if not (response := _response(fields)):
        return messages
    if messages and messages[-1]["role"] == "assistant":  # the response itself, or its beginning
        last = messages.pop()
        begun, response = last["content"].rstrip(), last | response
        response["content"] = begun + response["content"].removeprefix(begun)
    return [*messages, response]


def _of_alpaca(fields: dict[str, Any]) -> list[Message]:
    history = _convert("history", fields.get("history") or [], list[tuple[str, str]])
    keys = "instruction", "input", "context"
    question = "\n\n".join(_convert(key, fields[key], str) for key in keys if fields.get(key))
    texts = zip(cycle(("user", "assistant")), [*chain(*history), question])
    return [{"role": role, "content": text} for role, text in texts]


def _response(fields: dict[str, Any]) -> Message | None:
    """A log of API calls keeps the last turn beside the messages, as text or as an object."""
    key = next((key for key in (*RESPONSE_KEYS, "choices") if fields.get(key) is not None), None)
    if not key:
        return None
    match fields if key == "choices" else fields[key]:
        case {"choices": [{"message": dict() as message}, *_]} | (dict() as message):
            return _message(key, {"role": "assistant"} | message)
        case text:
            return _message(key, {"role": "assistant", "content": text})


def read_tools(fields: dict[str, Any]) -> list[dict[str, Any]] | None:
    tools = _parsed(fields.get("tools") or [])
    return _convert("tools", tools, list[dict[str, Any]]) or None


def _message(place: str, given: Message) -> Message:
    role = _convert(f"{place}.role", given.get("role", given.get("from")), str).lower()
    if role not in _ROLES:
        raise FairlapError(f"{place} has the role {role!r}. Use system, user, assistant or tool")
    if role == "function_call":  # ShareGPT's
        given = {"function_call": _parsed(given.get("value"))}
    calls = given.get("tool_calls") or []
    if given.get("function_call"):  # the API's earlier form
        calls = [{"function": given["function_call"]}]
    if not calls and not given.keys() & {"content", "value"}:
        raise FairlapError(f"{place} has no content, but {', '.join(given)}. Rename that key")
    content = given.get("content", given.get("value")) or ""
    if not isinstance(content := _convert(place, content, str | list[dict[str, Any]]), str):
        content = "".join(_text(place, part) for part in content)
    # A template may ask only whether a key is there.
    message = {key: value for key, value in given.items() if value and key != "tool_calls"}
    if calls := _convert(f"{place}.tool_calls", _parsed(calls), list[dict[str, Any]]):
        message["tool_calls"] = [_call(f"{place}.tool_calls", one) for one in calls]
    return message | {"role": _ROLES[role], "content": content}


def _text(place: str, part: dict[str, Any]) -> str:
    if any(word in str(part.get("type")) for word in _MEDIA):
        return ""
    if not isinstance(text := part.get("text", part.get("value")), str):
        raise FairlapError(
            f"{place} has a part of type {part.get('type')!r} with no text, but {', '.join(part)}. "
            "Put its text under `text`, or a call under `tool_calls`"
        )
    return text


def _call(place: str, call: dict[str, Any]) -> dict[str, Any]:
    function = _convert(place, call.get("function", call), dict[str, Any])
    return {"type": "function", **call, "function": function}


def with_arguments(call: dict[str, Any], *, as_text: bool) -> dict[str, Any]:
    """The API writes them as a JSON string, which a model may have left malformed."""
    arguments = call["function"].get("arguments") or {}
    if not as_text:
        arguments = _parsed(arguments)
    elif not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _parsed(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def _convert(place: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{place}: {str(error).replace('$', '')}") from None
