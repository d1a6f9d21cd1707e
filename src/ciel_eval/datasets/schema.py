"""The JSON Schema of a dataset, for editors."""

from typing import Any


def case_schema() -> dict[str, Any]:
    text = {"type": ["string", "number", "boolean"]}
    message = {
        "type": "object",
        "properties": {"role": {"enum": ["system", "user", "assistant", "tool"]}},
        "required": ["role"],
    }
    messages = {"type": "array", "items": message, "minItems": 1}
    texts = {"anyOf": [text, {"type": "array", "items": text}, {"type": "null"}]}
    reference = {"type": ["string", "number", "boolean", "array", "object", "null"]}
    check = {"type": ["string", "object"]}
    fields: dict[str, tuple[dict[str, Any], str]] = {
        "id": (text, "Pairs the case with the baseline's. By default, a digest of its inputs."),
        "query": ({"anyOf": [text, messages]}, "What is asked: a text, or a list of messages."),
        "messages": (messages, "The conversation; without a query, its last user message is asked."),
        "expected": (reference, "The right answer, or a list of acceptable answers."),
        "gold": (reference, "Overrides 'expected' as the reference."),
        "context": (texts, "The passage or passages that the answer should rest on."),
        "response": (text, "An answer recorded earlier, for the 'recorded' provider."),
        "metadata": ({"type": ["object", "null"]}, "Copied to the results, and available to prompts."),
        "vars": ({"type": ["object", "null"]}, "Prompt variables that are part of the case's identity."),
        "tags": (texts, "Groups for the report's breakdown and for limits by tag."),
        "critical": ({"type": "boolean"}, "Breaking this case always blocks."),
        "checks": ({"anyOf": [check, {"type": "array", "items": check}]}, "Checks on top of the suite's."),
        "tool_calls": ({}, "The calls behind the recorded answer, each a name or {name, arguments}."),
        "transcript": ({}, "A whole recorded run, as OpenAI messages, for the 'recorded' provider."),
        "expected_tools": ({}, "The calls to make, each a name or {name, arguments}; [] expects none."),
        "tool_results": ({}, "By tool, what it returns to a bare model."),
        "dialogue": ({}, "Turns to play, each with 'say' and, optionally, 'expected', 'checks' and 'expected_tools'."),
        "simulate": ({}, "A model plays the user: {goal, max_turns}."),
        "expected_context": ({}, "The ids or texts of the passages that retrieval should find."),
        "files": ({}, "Paths, from the dataset's folder, of the case's pictures, PDFs or other files."),
        "known_failure": ({}, "Why the case is set aside: it runs and is shown, and does not block."),
        "xfail": ({}, "true, or a reason: the same as 'known_failure'."),
        "skip": ({}, "true leaves the case out."),
    }
    cases = {"$ref": "#/$defs/cases"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ciel-eval dataset",
        "anyOf": [cases, {"type": "object", "properties": {"cases": cases}, "required": ["cases"]}],
        "$defs": {
            "cases": {"type": "array", "items": {"$ref": "#/$defs/case"}, "minItems": 1},
            "case": {
                "type": "object",
                "properties": {name: {**shape, "description": about} for name, (shape, about) in fields.items()},
                "anyOf": [
                    {"required": [name]} for name in ("query", "messages", "vars", "dialogue", "simulate", "transcript")
                ],
            },
        },
    }
