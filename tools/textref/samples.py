"""Texts and conversations that exercise tokenizers and chat templates."""

import random
from typing import Any

PHRASES = [
    "The quick brown fox doesn't jump; it's said they'll WALK, and we'VE seen that I'd run.",
    "def total(items):\n    return sum(x.price * 1.08 for x in items)  # 20251231\n",
    '{"name": "get_weather", "arguments": {"city": "Oslo", "days": [1, 2, 3], "metric": true}}',
    "Größere Übungen für Straßenbahnen, déjà vu à côté de l'été. ¿Qué pasó?",
    "Съешь ещё этих мягких булок. Γειά σου κόσμε.",
    "今天天气很好，我们去公园吧。東京タワーへ行きます。오늘 날씨가 좋네요.",
    "مرحبا بالعالم ١٢٣٤٥ שלום עולם नमस्ते दुनिया १२३ สวัสดีชาวโลก",
    "👩‍👩‍👧‍👦 🇳🇴 🙂🙃 ½ Ⅷ ² 𝟘𝟙 ﬁ Ａｂｃ ™",
    "https://example.com/a_b?q=1&r=%20#top <b>bold</b> ==== ---- ....",
]
ODDITIES = [
    *" \t\n\r\v\f\x00\x04\x1c\x7f\x85\xa0\xad\u2003\u2028\u200b\u3000\ufeff\ufffd▁Ġ'",
    *[
        "  ",
        "   ",
        "\n\n",
        "\r\n",
        " \n ",
        "'s",
        "'S",
        "'ſ",
        "'ll",
        "'Re",
        "1234567",
        "<0x41>",
    ],
    *[
        "e\u0301",
        "\u1112\u1161\u11ab",
        "a\u0323\u0307",
        "a" + "\u0301\u0323" * 20,
        "e" * 70,
        " " * 60,
    ],
]
UNICODE_16 = ["\U00013460's", "\U00010d40"]
# Latin, marks, Greek, Cyrillic, Arabic, Devanagari, symbols, kana, Han, Hangul and emoji.
SCRIPTS = [
    (0x20, 0x24F), (0x300, 0x34E), (0x391, 0x3C9), (0x400, 0x4FF), (0x620, 0x669), (0x900, 0x97F),
    (0x2000, 0x205F), (0x3041, 0x30FF), (0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0x1F300, 0x1F64F),
]  # fmt: skip


def mixed_texts(count: int, added: list[str], seed: int = 0) -> list[str]:
    """Returns seeded texts, pieced together from many scripts and the added tokens."""
    rng = random.Random(seed)

    def piece() -> str:
        kind = rng.random()
        if kind < 0.35:
            phrase = rng.choice(PHRASES)
            start = rng.randrange(len(phrase))
            return phrase[start : start + rng.randint(1, 24)]
        if kind < 0.75:
            return rng.choice(ODDITIES + UNICODE_16)
        if kind < 0.87 and added:
            return rng.choice(added)[: rng.choice([None, None, -1])]
        script = rng.choice(SCRIPTS)
        return "".join(chr(rng.randint(*script)) for _ in range(rng.randint(1, 5)))

    return [
        "",
        *("".join(piece() for _ in range(rng.randint(1, 8))) for _ in range(count - 1)),
    ]


def conversations() -> list[dict[str, Any]]:
    """Returns requests in the one spelling that transformers takes."""
    schema = {
        "type": "object",
        "required": [],
        "properties": {
            "zone": {
                "type": "string",
                "description": 'a <b> & "c"\\ é 🙂 \u2028\x7f\x01\n',
            },
            "days": {
                "type": "number",
                "minimum": 0.0,
                "maximum": 1e16,
                "multipleOf": 1e-05,
                "default": None,
            },
            "big": {"enum": [2**64 - 1, -7, 1234567.5, True], "not": {}},
        },
    }
    tools = [
        {
            "type": "function",
            "function": {
                "name": "weather",
                "description": "Forecast",
                "parameters": schema,
            },
        }
    ]
    arguments = {
        "zone": "Zürich <CH>",
        "days": 2.0,
        "also": [None, "it's", {"b": False, "a": "\n\xa0"}],
    }
    call = {
        "id": "call00001",
        "type": "function",
        "function": {"name": "weather", "arguments": arguments},
    }
    system = {"role": "system", "content": " Be brief.\n"}
    user = {"role": "user", "content": "\u3000Hi {{ there }} {% x %} 你好 \x1f"}
    reply = {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHello! "}
    called = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "call00001", "content": '{"rain": true}'}
    prompt = {"add_generation_prompt": True}
    return [
        {"messages": [user], **prompt},
        {"messages": [system, user, reply, user], **prompt},
        {
            "messages": [
                user,
                {"role": "assistant", "content": "Yes", "reasoning_content": "\nso\n"},
            ]
        },
        {"messages": [user], "kwargs": {"enable_thinking": False}, **prompt},
        {"messages": [system, user], "tools": tools, **prompt},
        {"messages": [user, called, result], "tools": tools, **prompt},
        {
            "messages": [user, {"role": "assistant", "content": "It is "}],
            "continue_final_message": True,
        },
        {"messages": [user, system, user], **prompt},
    ]


def agent_conversations() -> list[dict[str, Any]]:
    """Returns requests as agents send them, with the usual kinds of schema."""
    point = {
        "type": "object",
        "properties": {"x": {"type": "number"}},
        "required": ["x"],
    }
    properties = {
        "path": {"type": "string", "description": "Where's the file?"},
        "mode": {
            "type": "string",
            "enum": ["r", "w"],
            "default": "r",
            "description": "How",
        },
        "items": {"type": "array", "items": point, "description": "Points"},
        "tags": {"type": "array", "items": {"type": "string"}, "description": "Tags"},
        "at": {**point, "description": "A point", "additionalProperties": False},
        "deep": {"type": "boolean", "default": False, "description": "<All> & more"},
    }
    unions = {
        "limit": {"type": ["integer", "null"], "nullable": True},
        "by": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "of": {"oneOf": [point, {"$ref": "#/$defs/a"}], "title": "Of"},
    }

    def tool(name: str, fields: dict[str, Any]) -> dict[str, Any]:
        schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
        function = {"name": name, "description": f"Does {name}.", "parameters": schema}
        return {"type": "function", "function": function}

    def call(n: int, name: str, **arguments: Any) -> dict[str, Any]:
        function = {"name": name, "arguments": arguments}
        return {"id": f"call0000{n}", "type": "function", "function": function}

    def says(role: str, content: str, **more: Any) -> dict[str, Any]:
        return {"role": role, "content": content, **more}

    read = call(1, "read", path='a "b"\né', items=[{"x": 1.0}], deep=True, at=None)
    system, user = says("system", "Be brief."), says("user", "Read it.")
    first = says("tool", "one\ntwo", tool_call_id="call00001", name="read")
    second = says("tool", '{"at": 12}', tool_call_id="call00002", name="now")
    one = says("assistant", "", tool_calls=[read])
    two = says("assistant", "Both.", tool_calls=[read, call(2, "now")])
    thought = {"reasoning_content": "I should look."}
    done = says("assistant", "Done.")
    prompt = {"add_generation_prompt": True}
    tools = {"tools": [tool("read", properties), tool("now", {})], **prompt}
    arguments = {
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": "high",
        "thinking_budget": 512,
        "preserve_thinking": True,
        "clear_thinking": False,
        "date_string": "1 May 2020",
        "tools_in_user_message": False,
        "builtin_tools": ["browser", "python"],
    }
    return [
        {"messages": [user], **tools},
        {"messages": [user], "tools": [tool("find", unions)], **prompt},
        {"messages": [user, one], **tools, "add_generation_prompt": False},
        {"messages": [system, user, one, first, done, user], **tools},
        {"messages": [user, two, first, second], **tools},
        {"messages": [user, {**one, **thought}, first], **tools},
        {"messages": [user, {**done, **thought}, user, done, user], **prompt},
        {"messages": [user, one, first], **prompt},
        {"messages": [user, {**done, **thought}, user], "kwargs": arguments, **tools},
        {"messages": [user, one, first, done], "continue_final_message": True},
        {"messages": [user, says("assistant", "")], "continue_final_message": True},
    ]


LAST_PART = "the last part"


def spellings() -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Returns requests in which a message has parts or no content, each beside one with a string."""
    texts = ["One part", LAST_PART]
    parts = [{"type": "text", "text": text} for text in texts]

    def changed(request: dict[str, Any], i: int, content: Any) -> dict[str, Any]:
        messages = list(request["messages"])
        messages[i] = {**messages[i], "content": content}
        return {**request, "messages": messages}

    plain, agent = conversations(), agent_conversations()
    # The numbers of a request and of its message.
    parted = [(0, 0), (1, 0), (1, 2), (4, 0), (4, 1), (5, 1), (5, 2), (6, 1)]
    empty = [(3, 2), (5, 1)]
    return [
        (changed(plain[n], i, parts), changed(plain[n], i, "\n".join(texts)))
        for n, i in parted
    ] + [(changed(agent[n], i, None), agent[n]) for n, i in empty]
