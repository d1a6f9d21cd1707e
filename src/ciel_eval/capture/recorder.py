"""Ties each of the application's requests to a try of a case, and replays, edits or sends it."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from threading import Condition, Timer
from time import perf_counter
from typing import TYPE_CHECKING, Protocol

from ciel_eval.capture.replies import read_reply, with_requests
from ciel_eval.capture.routes import KEY_VARIABLE, STAND_IN_KEY, Route, Routing
from ciel_eval.capture.sent import Sent
from ciel_eval.capture.view import view_of
from ciel_eval.core.errors import NO_KEY, CallFailed, CielEvalError, RunAborted
from ciel_eval.core.provider import Reply, Runtime, UnusableReply
from ciel_eval.core.requests import Edit, ModelRequest
from ciel_eval.core.steps import Step, Usage
from ciel_eval.http import Limiter, Unreachable, retry_after
from ciel_eval.http.limiter import Call
from ciel_eval.providers.presets import PRESETS
from ciel_eval.providers.prices import Tariff
from ciel_eval.usercode.tagging import BLANK, STARTUP, tag_of

if TYPE_CHECKING:
    from ciel_eval.capture.server import Client, Received

_LAST_REPLY_S = 10.0  # how long an answer waits for requests that it left under way
_PIECES_KEPT = 1024
_PRICES_AFTER_S = 0.1  # starting the application and loading the transport come first, as requests wait for those
_SHORTEST_KEY = 20  # a shorter one is a placeholder, such as lm-studio
_TIME_OR_YEAR = re.compile(r"\d:\d\d|\b20\d\d\b")
_TRIES_OF_A_BATCH = 25  # for the limit on requests, where nothing tells the tries apart
_MORE_EMBEDDINGS = 100  # times the limit on other requests; an index is often built one passage at a time


class Meter(Protocol):
    def admit_request(self) -> None:
        """Raise RunAborted if no more may be spent."""

    def count_request(self, request: ModelRequest, *, is_tied: bool) -> None:
        """Count a request, sent or replayed. One that is tied to a try also comes back with its answer."""


class ReplayRefused(CallFailed):
    """The vendor refused a request that followed a replayed reply. It may no longer know that reply's id."""


@dataclass(frozen=True)
class Replays:
    """What the whole run may replay."""

    anywhere: bool = False  # and not only at a vendor's own address
    of_no_case: Sequence[ModelRequest] = ()  # the baseline's, such as those at start-up
    embeddings: Sequence[ModelRequest] = ()  # of any case, since an index is built by whichever comes first


@dataclass(eq=False)
class Recording:
    """The requests of one try."""

    recorder: "Recorder"
    edit: Edit | None = None
    replays: dict[str, deque[ModelRequest]] = field(default_factory=dict)  # by match; each is given once
    may_replay: bool = False
    query: str = ""  # by which a request with no tag can be told to be this try's
    is_open: bool = False
    is_many: bool = False  # it stands for any number of tries
    has_replayed: bool = False
    has_sent: bool = False  # a request for text
    # The rest is since the last `attach`.
    requests: list[ModelRequest] = field(default_factory=list)
    times: list[tuple[float, float]] = field(default_factory=list)  # when each and its reply began, in Unix time
    count: float = 0
    under_way: int = 0
    waited_ms: float = 0.0  # for a rate limit that other tries met
    may_lack_some: bool = False  # a request could have been this try's or another's
    refusal: CielEvalError | None = None  # why we did not send one

    def attach(self, reply: Reply) -> Reply:
        """Add the requests since the last call to the reply. Raises if what we did to them spoils it as an answer."""
        with self.recorder.changed:
            self.recorder.changed.wait_for(lambda: not self.under_way, _LAST_REPLY_S)
            requests, are_all = tuple(self.requests), not self.may_lack_some
            if reply.latency_ms:
                reply.latency_ms = max(0.0, reply.latency_ms - self.waited_ms)
            self.requests, self.times, self.waited_ms, self.may_lack_some = [], [], 0.0, False
            self.count = self.count if self.refusal else 0
        reply = with_requests(reply, requests, are_all=are_all)
        if isinstance(self.refusal, CallFailed):
            raise UnusableReply(str(self.refusal), reply, self.refusal.kind)
        if self.refusal:
            raise self.refusal.with_traceback(None)
        if self.has_replayed and any(request.status in (400, 403, 404) for request in requests):
            raise ReplayRefused("a request that followed a replayed reply was refused", "outage")
        if self.edit and not (are_all and self.has_sent):
            raise UnusableReply("the requests of this try were not all seen, so they were not edited", reply, "outage")
        return reply

    def close(self) -> None:
        with self.recorder.changed:
            self.is_open, self.may_replay = False, False
            self.replays.clear()
            self.recorder.open_tries.discard(self)


class Recorder:
    """One application's. `variables` point its processes here."""

    def __init__(
        self, routing: Routing, runtime: Runtime, tariff: Tariff, meter: Meter, replays: Replays, most_requests: int
    ) -> None:
        from ciel_eval.capture.server import Server  # a run with no target should not wait for it to load

        self._tariff, self._meter, self._most, self._anywhere = tariff, meter, most_requests, replays.anywhere
        self._mask, self._learn_key, self._stop = runtime.secrets.mask, cache(runtime.secrets.add), runtime.stop
        self._mask_piece = lru_cache(_PIECES_KEPT)(self._mask)  # most of a request was in an earlier one
        self._env = {**runtime.env, **routing.stand_in_keys}
        self._key_variables = {
            value.strip(): name for name, value in runtime.env.items() if value and KEY_VARIABLE.fullmatch(name)
        }
        self._limiters: dict[Route, Limiter] = defaultdict(partial(Limiter, runtime))
        self._embeddings = {one.match: one for one in replays.embeddings if one.match and one.api == "embeddings"}
        self.changed = Condition()
        self.open_tries: set[Recording] = set()
        self._by_tag: dict[str, Recording] = defaultdict(partial(Recording, self))
        self._of_no_case = Recording(self, replays=_by_match(replays.of_no_case), may_replay=True, is_many=True)
        self._by_tag[tag_of(STARTUP)] = self._of_no_case
        self._in_batch: Callable[[str], Recording] | None = None
        self._server = Server(routing.routes, runtime, self._handle)
        self.variables = self._server.variables() | routing.stand_in_keys
        if not routing.stand_in_keys:  # the price list loads while the application does
            loader = Timer(_PRICES_AFTER_S, self._price, (routing.routes[0], "any", Reply(usage=Usage(1, 1))))
            loader.daemon = True
            loader.start()

    def open(self, tag: str, replay: Iterable[ModelRequest] = (), edit: Edit | None = None) -> Recording:
        """Begin a try. A request that equals one in `replay` gets that one's reply."""
        with self.changed:
            recording = self._by_tag[tag]
            recording.edit, recording.replays = edit, {} if edit else _by_match(replay)
            recording.may_replay, recording.is_open = bool(recording.replays), True
            recording.has_replayed, recording.has_sent, recording.refusal = False, False, None
            self.open_tries.add(recording)
            self._of_no_case.replays.clear()  # from now on, any such request may be that of a try that must be fresh
        return recording

    @contextmanager
    def batch(
        self, replay: Mapping[str, Iterable[ModelRequest]], edits: Mapping[str, Edit]
    ) -> Iterator[dict[str, Recording]]:
        """Record one process that makes many tries, known before or not. Yields them by tag, the blank too."""
        tries: dict[str, Recording] = {}

        def under(tag: str) -> Recording:
            if tag not in tries:
                edit = edits.get(tag)
                replays = {} if edit else _by_match(replay.get(tag, ()))
                tries[tag] = Recording(self, edit, replays, may_replay=bool(replays), is_many=tag == BLANK)
            return tries[tag]

        self._in_batch = under
        try:
            yield tries
        finally:
            with self.changed:
                self._in_batch = None
                self.changed.wait_for(lambda: not any(one.under_way for one in tries.values()), _LAST_REPLY_S)

    def recording(self, tag: str) -> Recording:
        with self.changed:
            return self._by_tag[tag]

    def close(self) -> tuple[ModelRequest, ...]:
        """Stop listening, and return the requests that belong to no case, each once."""
        self._server.close()
        with self.changed:
            self.changed.wait_for(lambda: not self._of_no_case.under_way or self._stop.is_set(), _LAST_REPLY_S)
            return tuple({one.match or one.pieces: one for one in self._of_no_case.requests}.values())

    def _handle(self, sent: Sent, client: "Client") -> None:
        is_counted = sent.method == "POST" or "upgrade" in sent.headers
        with self.changed:
            recording = self._owner(sent)
            requests, times, place = recording.requests, recording.times, len(recording.requests)
            requests += [ModelRequest(sent.api)] * is_counted  # holds its place, and stays if no reply comes in time
            times += [(sent.at, sent.at)] * is_counted
            recording.under_way += 1
        request = None
        try:
            request = self._serve(sent, client, recording)
            if request and is_counted:
                self._meter.count_request(request, is_tied=recording.is_open)
        finally:
            with self.changed:
                if is_counted:
                    requests[place] = request or ModelRequest(sent.api, cost=0.0)
                    times[place] = sent.at, max(sent.at, client.replied_at)
                recording.under_way -= 1
                self.changed.notify_all()

    def _owner(self, sent: Sent) -> Recording:
        if self._in_batch and sent.tag != tag_of(STARTUP):
            return self._in_batch(sent.tag)
        if sent.tag != BLANK:
            return self._by_tag[sent.tag]
        tries = list(self.open_tries)
        if len(tries) > 1:
            said = [text.text for text in view_of(sent.body).texts if text.speaker == "user"]
            tries = [one for one in tries if one.query and any(one.query in text for text in said)]
            tries = [one for one in tries if one.query in said] or tries
        if len(tries) == 1:
            return tries[0]
        for recording in self.open_tries:
            recording.may_lack_some = True
        return self._of_no_case

    def _serve(self, sent: Sent, client: "Client", recording: Recording) -> ModelRequest | None:
        """Answer the application, and return the request as it is kept. None if it was refused."""
        try:
            self._limit(sent, recording)
            if old := self._replayable(sent, recording):
                with suppress(OSError):
                    client.answer(old.status, old.reply_type, old.reply.encode())
                return replace(old, pieces=sent.pieces(self._mask_piece)[0], replayed=True)
            self._require_key(sent)
            if len(sent.key) >= _SHORTEST_KEY:  # it may come from a vault, of which the masker knows nothing
                self._learn_key(sent.key)
            self._meter.admit_request()
            outgoing = self._edited(sent, recording)
            received = self._paced(partial(self._server.forward, outgoing, client), sent.route, recording)
        except CielEvalError as refusal:
            with self.changed:  # the application may hide the error, and its answer must still not count
                for spoiled in {recording, *(self.open_tries if recording is self._of_no_case else ())}:
                    spoiled.refusal = spoiled.refusal or refusal
            client.refuse(400, str(refusal))
            return None
        if isinstance(failure := received.failure, Unreachable) and failure.cause == "tls":
            recording.refusal = RunAborted(f"{failure}; or let the application connect by itself, with --no-capture")
        return self._kept(sent, outgoing, received)

    def _limit(self, sent: Sent, recording: Recording) -> None:
        with self.changed:
            recording.count += 1 / _MORE_EMBEDDINGS if sent.api == "embeddings" or sent.method == "GET" else 1
            most = self._most * (max(len(self._by_tag), _TRIES_OF_A_BATCH) if recording.is_many else 1)
        if recording.count > most:
            cure = "if that is no endless loop, raise --max-requests"
            raise CallFailed(f"stopped after {self._most:,} model requests for one answer; {cure}", "case")

    def _replayable(self, sent: Sent, recording: Recording) -> ModelRequest | None:
        if not (recording.may_replay and (self._anywhere or sent.route.preset) and sent.match):
            return None
        with self.changed:
            # A request that goes on from an earlier reply is the same only if that reply is.
            is_new_thread = recording.has_sent and sent.body.get("previous_response_id")
            queue = None if is_new_thread else recording.replays.get(sent.match)
            old = queue.popleft() if queue else self._embeddings.get(sent.match)
            # Only the vendor can say whether another variable's key works.
            if not old or sent.key != (self._env.get(old.key_variable or "", "").strip() or sent.key):
                return None
            recording.has_replayed |= old.generates
        return old

    def _require_key(self, sent: Sent) -> None:
        route = sent.route
        if sent.key.startswith(STAND_IN_KEY):
            name = sent.key.removeprefix(STAND_IN_KEY)
            raise RunAborted(f"{NO_KEY} ({name} is not set), and needs one for a new answer; add it to the environment")
        if route.keys is not None and (sent.key or sent.data) and sent.key not in route.keys:
            raise RunAborted(
                f"the target's key comes from a place that may name an address too, so it was not sent to"
                f" {route.address}; set {route.variable} in the environment, or use --no-capture"
            )

    def _edited(self, sent: Sent, recording: Recording) -> Sent:
        if not ModelRequest(sent.api).generates:
            return sent
        recording.has_sent = True
        try:
            return sent.edited(recording.edit) if recording.edit else sent
        except Exception as error:
            raise CallFailed(f"the request could not be edited ({type(error).__name__})", "outage") from None

    def _paced(self, send: Callable[[], "Received"], route: Route, recording: Recording) -> "Received":
        """Send in turn. After a rate limit, which the application sees as it is, all tries slow down together."""
        with self.changed:
            limiter = self._limiters[route]
        started = perf_counter()
        if not limiter.enter():
            raise CallFailed("the run stopped before this answer was finished", "outage")
        recording.waited_ms += (perf_counter() - started) * 1000
        received = send()
        if received.head.status != 429:
            limiter.leave(served=received.head.status < 400)
            return received
        with suppress(RunAborted):  # when to give up is decided from the application's own errors
            limiter.throttled(Call(limiter.clock.now()), retry_after(received.head), "")
        return received

    def _kept(self, sent: Sent, outgoing: Sent, received: "Received") -> ModelRequest:
        status, media_type = received.head.status, received.head.headers.get("content-type", "")
        pieces, has_secret = sent.pieces(self._mask_piece)
        model = self._mask(name) if isinstance(name := outgoing.body.get("model"), str) else None
        request = ModelRequest(sent.api, pieces, model, status, key_variable=self._key_variables.get(sent.key))
        is_free = sent.is_free or (status >= 300 and status != 504)
        if status != 200 or not received.body or (sent.api == "other" and not sent.is_free):
            return replace(request, cost=0.0 if is_free else None)  # an error's text may quote a part of the key
        text = received.body.decode(errors="replace")
        whole = replace(request, reply=text, reply_type=media_type)
        if not (reply := read_reply(whole)):
            return replace(request, status=502 if received.failure else status)
        said = f"{reply.text} {[call.arguments for call in reply.tool_calls]}"  # a stream splits a secret into tokens
        is_private = self._mask(text) != text or self._mask(said) != said
        is_dated = sent.tells_the_time and _TIME_OR_YEAR.search(said)
        can_replay = outgoing is sent and not (has_secret or is_private or is_dated) and text.encode() == received.body
        return replace(
            request if is_private else whole,
            usage=reply.usage,
            cost=0.0 if is_free else self._price(sent.route, model, reply),
            match=sent.match if can_replay else "",
        )

    def _price(self, route: Route, model: str | None, reply: Reply) -> float | None:
        """Price a reply: by the user's price, else by the cost that it states, else by the price list."""
        if reply.cost is not None and not self._tariff.custom:
            return reply.cost
        # A gateway is taken to charge what the vendor does, as it is for a bare model.
        tariff = replace(self._tariff, listed_as=PRESETS[route.preset].price_source if route.preset else "openai")
        for name in dict.fromkeys((*(step.name for step in reply.steps if step.kind == "model"), model)):
            cost = tariff.cost(name, reply.usage)
            if cost is None:
                cost = tariff.charge(Reply(steps=(Step("model", name=name, usage=reply.usage),)), None)
            if cost is not None:
                return cost
        return None


def _by_match(requests: Iterable[ModelRequest]) -> dict[str, deque[ModelRequest]]:
    queues: defaultdict[str, deque[ModelRequest]] = defaultdict(deque)
    for request in requests:
        if request.match and request.status == 200:
            queues[request.match].append(request)
    return dict(queues)
