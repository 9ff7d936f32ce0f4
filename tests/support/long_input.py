"""A text and a chat of about 9,000 and 4,000 tokens, each with a few facts among filler."""

_ENTRIES = [f"Entry {n}: the weather stayed calm, and nothing else happened." for n in range(500)]
_ENTRIES[200] = "Ingrid repaired the lighthouse in March."
_ENTRIES[400] = "The warehouse is locked. 仓库的密码是7391。"
LONG_TEXT = "\n".join(entry + "\n" * (n % 5 == 4) for n, entry in enumerate(_ENTRIES)).strip()

LONG_CHAT = [f"Filler {n}. " + "Some words about something else. " * 7 + "End." for n in range(60)]
LONG_CHAT[0], LONG_CHAT[6] = "My dog is Biscuit.", "Sorry, not Biscuit: he is Waffles."


def get_prompt(body, message_range=slice(None)):
    """The text of a request that the mock server received."""
    return "\n".join(message["content"] for message in body["messages"][message_range])
