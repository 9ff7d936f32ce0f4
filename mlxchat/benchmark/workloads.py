"""The benchmark's requests. Each reply has a prefix, so that any model does the same work."""

from mlxchat.core.request import (
    ApiMessage,
    AssistantPrefix,
    GenerationRequest,
    SamplingParams,
    StoppingParams,
)


def create_user_message(text: str) -> ApiMessage:
    return {"role": "user", "content": text}


def create_request(prompt: str, answer_prefix: str, max_tokens: int = 160) -> GenerationRequest:
    prefix = AssistantPrefix("", answer_prefix)
    messages = [create_user_message(prompt)]
    return GenerationRequest(messages, SamplingParams(0), StoppingParams(max_tokens), prefix)


PASSAGE = """\
The ferry left the north pier at a quarter past six, carrying eleven passengers, two bicycles and \
a crate of seed potatoes. Fog lay so thick on the channel that the pilot steered by the bell on \
the outer marker, counting the seconds between strokes. Halfway across, the engine coughed and \
stopped. Nobody spoke while the boat drifted east with the tide, until a schoolteacher asked \
whether anyone had thought to check the fuel valve. Nobody had. It turned out that a mooring rope, \
coiled in a hurry, had pulled the lever shut. They reached the island forty minutes late, where \
the postmaster stood waiting under an umbrella with a list of complaints about the last delivery. \
By noon the sky had cleared, the potatoes were in the ground, and the story had grown to include a \
whale, a waterspout and a mutiny. The pilot never corrected it, since it was good for business, \
but he moved the rope to a hook on the other side of the wheelhouse and painted the lever red."""

CODE = '''\
def summarize(orders, tax_rate):
    """Total the orders for each customer."""
    totals = {}
    skipped = 0
    for order in orders:
        if order["status"] == "cancelled":
            skipped += 1
            continue
        price = order["quantity"] * order["unit_price"]
        if order["quantity"] >= 100:
            price *= 0.9
        customer = order["customer"].strip().lower()
        totals[customer] = totals.get(customer, 0) + price
    lines = []
    for customer in sorted(totals):
        amount = round(totals[customer] * (1 + tax_rate), 2)
        lines.append(f"{customer:<20} {amount:>10.2f}")
    lines.append(f"{skipped} cancelled orders were left out")
    return "\\n".join(lines)
'''

EDIT = create_request(
    f"Rename `orders` to `sales` and `order` to `sale` in this code.\n\n```python\n{CODE}```",
    "```python\n" + CODE[: CODE.index(" == ")].replace("order", "sale"),
)
QUOTE = create_request(
    f"Repeat this text word for word.\n\n{PASSAGE}", PASSAGE[: PASSAGE.index(" and stopped")]
)
# Short, since a small model that decodes greedily soon repeats itself.
PROSE = create_request(
    "Write a long story about a lighthouse keeper.", "On the morning of the storm,", 80
)
BATCH = [
    create_request("Write a long story about a lighthouse keeper.", "On the morning of the", 64),
    create_request("Explain in detail how vaccines work.", "When a virus enters", 64),
    create_request("Describe the history of the printing press.", "Around 1440,", 64),
    create_request("Give detailed advice on a first long hike.", "Before you set out,", 64),
]
NEW_TEXT_PROMPTS = [
    "Write an essay on why the Western Roman Empire fell.",
    "A shop sells pens at $3 and notebooks at $7. Ana buys 14 items for $66. "
    "How many of each did she buy? Show your steps.",
    "Write a Python class for a bounded stack, with docstrings.",
    "Explain how a refrigerator works.",
    "Write a polite email that asks a landlord to repair a heater.",
    "Find the derivative of x^3 sin(x), step by step.",
    "Write a SQL query for each customer's latest order, and explain it.",
    "Tell a short story about a fox who is afraid of snow.",
    "Give a recipe for lentil soup.",
    "Compare TCP with UDP.",
]


def create_sampled_request(prompt: str, max_tokens: int, seed: int = 0) -> GenerationRequest:
    sampling = SamplingParams(0.6, 0.95, seed)
    return GenerationRequest([create_user_message(prompt)], sampling, StoppingParams(max_tokens))


FOLLOW_UP = "Thanks. Who was it that solved the problem, and what did the pilot change afterwards?"
