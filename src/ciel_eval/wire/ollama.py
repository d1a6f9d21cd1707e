"""Reads Ollama's own format, which its SDKs return, by putting it into that of Chat Completions."""

from typing import Any

from ciel_eval.wire import chat
from ciel_eval.wire.transcript import Json, Transcript, Unreadable


def is_reply(data: Json) -> bool:
    has_answer = isinstance(data.get("message"), dict) or isinstance(data.get("response"), str)
    return has_answer and isinstance(data.get("done"), bool) and {"model", "created_at"} <= data.keys()


def read(data: Json, transcript: Transcript) -> None:
    if not data["done"]:
        raise Unreadable("is only one chunk of a stream")
    chat.read(_as_chat(data, "message"), transcript)


def _as_chat(data: Json, holder: str) -> Json:
    message = data.get("message") or {"content": data["response"]}
    choice = {holder: message, "finish_reason": (data.get("done_reason") or "stop") if data["done"] else None}
    usage = {"prompt_tokens": data.get("prompt_eval_count"), "completion_tokens": data.get("eval_count")}
    return {"model": data["model"], "choices": [choice], "usage": usage}


class OllamaStream(chat.ChatStream):
    @staticmethod
    def takes(event: Json) -> bool:
        return is_reply(event)

    def keeps(self, event: Json) -> bool:
        return False

    def is_followed_by(self, event: Json) -> bool:
        return self.is_finished

    def add(self, event: Json) -> Any:
        self.is_opened = True
        return super().add(_as_chat(event, "delta"))
