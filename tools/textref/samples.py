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
