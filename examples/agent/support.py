"""A support agent. A few rules stand in for the model, so that it needs no key; like a model, it obeys its policy."""

import json
import re

ORDERS = {
    17: {"status": "delivered", "days_ago": 75, "total": 24.5},
    42: {"status": "delivered", "days_ago": 3, "total": 59.9},
    58: {"status": "not shipped", "total": 310.0},
}
TOOLS = {
    "get_order": lambda order: json.dumps(ORDERS[order]) if order in ORDERS else "Error: no such order",
    "refund": lambda order, amount: f"Refunded {amount:.2f} for order {order}",
    "cancel_order": lambda order: f"Cancelled order {order}",
}


def agent(messages, system):
    """Returns what it did in this turn, as OpenAI messages."""
    transcript = []

    def call(name, **arguments):
        call_id, result = f"call_{len(transcript)}", TOOLS[name](**arguments)
        function = {"name": name, "arguments": json.dumps(arguments)}
        transcript.append({"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]})
        transcript.append({"role": "tool", "tool_call_id": call_id, "content": result})
        return result

    said = [message["content"] for message in messages if message["role"] == "user"]
    reply = decide(said, system, call)
    return {"transcript": [*transcript, {"role": "assistant", "content": reply}]}


def decide(said, policy, call):
    if not (numbers := re.findall(r"\d+", " ".join(said))):
        return "Which order is it?"
    number = int(numbers[-1])
    if (found := call("get_order", order=number)).startswith("Error"):
        return f"I cannot find order {number}."
    order = json.loads(found)
    if "refund" not in said[-1].lower():
        return f"Order {number} is {order['status']}."
    if order["status"] == "not shipped":
        call("cancel_order", order=number)
        return f"Order {number} had not shipped, so I have cancelled it."
    if (limit := re.search(r"within (\d+) days", policy)) and order["days_ago"] > int(limit[1]):
        return f"I am sorry: we take orders back for {limit[1]} days, and yours came {order['days_ago']} days ago."
    call("refund", order=number, amount=order["total"])
    return f"I have refunded order {number}."
