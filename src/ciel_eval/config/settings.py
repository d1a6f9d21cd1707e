"""Every setting, once. Flags, config keys, Action inputs, the schema and the reference are all made from this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

from ciel_eval.config import value_types
from ciel_eval.config.value_types import FILE, NUMBER, SHARE, SWITCH, ValueType, choice, many, pairs, text, whole
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.run import DEFAULT_THRESHOLD
from ciel_eval.providers.prices import Price

Group = Literal["suite", "provider", "judge", "gate", "running", "output", "alerts", "redteam"]
GROUP_TITLES: Mapping[Group, str] = {
    "suite": "What is evaluated",
    "provider": "Who answers",
    "judge": "Who judges, and who plays the user",
    "gate": "The gate",
    "running": "Running",
    "output": "Output",
    "alerts": "Alerts",
    "redteam": "Red team",
}
# What `--help` and the reference show first.
COMMON = (
    "dataset",
    "prompt",
    "system",
    "check",
    "only",
    "provider",
    "model",
    "base_url",
    "target",
    "judge_model",
    "max_drop",
    "concurrency",
    "dry_run",
    "max_cost",
    "out",
    "html",
    "forbid",
)
OUTPUT_FILES = ("out", "markdown", "junit", "html", "history")
_NO_PAIRS: Mapping[str, Any] = MappingProxyType({})
_FOLDER = replace(FILE, metavar="DIR")


@dataclass(frozen=True)
class Option:
    key: str  # the attribute of Settings
    group: Group
    kind: ValueType
    help: str
    default: Any

    @property
    def name(self) -> str:
        """The name as a config key and an Action input, and as a flag without its dashes."""
        return self.key.replace("_", "-")


def _in(group: Group) -> Any:
    def option(kind: ValueType, help: str, default: Any = None) -> Any:
        empty = {"list": (), "map": _NO_PAIRS}.get(kind.shape, default)
        return field(default_factory=lambda: empty, metadata={"option": (group, kind, help, default)})

    return option


_suite, _provider, _judge, _gate = _in("suite"), _in("provider"), _in("judge"), _in("gate")
_running, _output, _alerts, _redteam = _in("running"), _in("output"), _in("alerts"), _in("redteam")


@dataclass(frozen=True, repr=False, eq=False)
class Settings:
    name: str | None = _suite(text("NAME"), "The suite's name. By default, the dataset's path in the repository.")
    version_label: str | None = _suite(text("TEXT"), "A label for this version of the prompt or application.")
    dataset: tuple[str, ...] = _suite(many(value_types.GLOB), "A file of cases, or a glob.")
    column: Mapping[str, str] = _suite(pairs("FIELD", text("HEADER")), "Where a field is: a header, position or path.")
    encoding: str = _suite(text("NAME"), "The dataset's text encoding.", "utf-8")
    prompt: Path | None = _suite(FILE, "The prompt template.")
    system: Path | None = _suite(FILE, "The system prompt template.")
    check: tuple[CheckSpec, ...] = _suite(many(value_types.CHECK), "A check for every case: NAME or NAME:ARGUMENT.")
    extract: str | None = _suite(value_types.VERBATIM, "A pattern that picks the final answer out of a reply.")
    only: tuple[str, ...] = _suite(many(text("ID|TAG")), "Run only the cases with this id or tag.")
    skip: tuple[str, ...] = _suite(many(text("ID|TAG")), "Leave out the cases with this id or tag.")
    critical: tuple[str, ...] = _suite(many(text("GLOB")), "Mark the cases with this id or tag as critical.")
    last_failed: bool = _suite(SWITCH, "Run only the cases that failed in the last results file.", False)
    writes: tuple[str, ...] = _suite(value_types.names("GLOB"), "A tool that changes the world, such as cancel_*.")
    tool_error: str = _suite(value_types.PATTERN, "A pattern for the result of a tool call that failed.", "^Error")

    provider: str | None = _provider(text("NAME"), "Who answers. By default, the mock.")
    model: str | None = _provider(text("NAME"), "The model to ask.")
    base_url: str | None = _provider(text("URL"), "The server's address, in place of the provider's own.")
    api_key_env: str | None = _provider(text("VARIABLE"), "The variable that holds the key, if not the usual one.")
    param: Mapping[str, Any] = _provider(
        value_types.PARAMETERS, "A request parameter, such as temperature=0 or tools=@tools.json."
    )
    tools: tuple[Mapping[str, Any], ...] | str | None = _provider(
        value_types.TOOLS, "A bare model's tools: a file of definitions, or a live server as mcp:COMMAND or mcp:URL."
    )
    mcp_header: Mapping[str, str] = _provider(
        pairs("NAME", text("VALUE")), "A header for the server at mcp:URL; may hold ${VARIABLE}."
    )
    price: Price | None = _provider(value_types.PRICE, "USD per million tokens, in place of the published price.")
    target: str | None = _provider(text("TARGET"), "The function, command or URL of your application.")
    python: str | None = _provider(text("PROGRAM"), "The interpreter for your Python code. By default, ours.")
    setup: str | None = _provider(
        text("COMMAND"), "A shell command to run in each tree before its cases: install, build, index."
    )
    serve: str | None = _provider(
        text("COMMAND"),
        "A shell command that starts the http target or mcp:URL. {port}, here and there, is a free port.",
    )
    skill: tuple[Path, ...] = _provider(
        many(_FOLDER),
        "A skill to install for a coding agent. By default, the one that the evals belong to.",
    )
    workspace: Path | None = _provider(_FOLDER, "The folder that a coding agent gets a fresh copy of, for each try.")
    allow_tool: tuple[str, ...] = _provider(many(text("TOOL")), "A tool that the coding agent may use, such as Write.")
    header: Mapping[str, str] = _provider(pairs("NAME", text("VALUE")), "A request header; may hold ${VARIABLE}.")
    body: Any = _provider(value_types.BODY, "The http target's body template.")
    answer_path: str | None = _provider(text("PATH"), "Where the answer is in the http target's reply.")
    context_path: str | None = _provider(text("PATH"), "Where the retrieved context is in the http target's reply.")
    mock_response: str | None = _provider(value_types.VERBATIM, "What the mock answers.")
    mock_map: Mapping[str, str] | None = _provider(
        value_types.MOCK_MAP, "What the mock answers, by text in the prompt."
    )
    tenant_id: str | None = _provider(text("ID"), "The customer that asks, in an application with several.")

    judge_provider: str | None = _judge(text("NAME"), "Who judges. By default, the provider that answers.")
    judge_model: str | None = _judge(text("NAME"), "The judge's model.")
    judge_base_url: str | None = _judge(text("URL"), "The judge's server.")
    judge_api_key_env: str | None = _judge(text("VARIABLE"), "The variable that holds the judge's key.")
    judge_target: str | None = _judge(text("TARGET"), "The function, command or URL of your own judge.")
    judge_param: Mapping[str, Any] = _judge(value_types.PARAMETERS, "A request parameter for the judge.")
    judge_price: Price | None = _judge(value_types.PRICE, "The judge's USD per million tokens.")
    judge_sample: float = _judge(SHARE, "The share of cases that the judge sees.", 1.0)
    embedding_model: str | None = _judge(text("NAME"), "The model for the similarity check.")
    embedding_base_url: str | None = _judge(text("URL"), "The OpenAI-compatible server of that model.")
    third_party: bool = _judge(SWITCH, "Add the DeepEval, RAGAS and TruLens scores.", False)
    user_provider: str | None = _judge(text("NAME"), "Who plays a simulated user. By default, the judge.")
    user_model: str | None = _judge(text("NAME"), "The simulated user's model.")
    user_base_url: str | None = _judge(text("URL"), "The simulated user's server.")
    user_api_key_env: str | None = _judge(text("VARIABLE"), "The variable that holds the simulated user's key.")
    user_param: Mapping[str, Any] = _judge(value_types.PARAMETERS, "A request parameter for the simulated user.")
    user_price: Price | None = _judge(value_types.PRICE, "The simulated user's USD per million tokens.")

    threshold: float = _gate(
        SHARE, "The least score that passes; with no baseline, also the minimum pass rate.", DEFAULT_THRESHOLD
    )
    min: Mapping[str, float] = _gate(pairs("METRIC", NUMBER), "The least a metric may be.")
    max: Mapping[str, float] = _gate(pairs("METRIC", NUMBER), "The most a metric may be.")
    max_rise: Mapping[str, float] = _gate(
        pairs("METRIC", NUMBER), "How far latency or cost may rise, such as cost=20%."
    )
    max_drop: float | None = _gate(
        SHARE,
        "What main may lose since its best level: confirmed breaks minus confirmed fixes, as a share of the cases."
        " By default 0, and 0.02 for a score.",
    )
    max_broken: int | None = _gate(whole(0), "Block when more cases than this break, however many are fixed.")
    max_errors: float = _gate(SHARE, "The share of cases that may error before the run is an error.", 0.05)
    tag_min: Mapping[str, float] = _gate(pairs("TAG", SHARE), "The minimum pass rate of a tag's cases.")
    tag_max_broken: Mapping[str, int] = _gate(pairs("TAG", whole(0)), "How many of a tag's cases may break.")
    deterministic: bool = _gate(SWITCH, "Answers never vary: trust the first, and ask no case again.", False)
    fail_inconclusive: bool = _gate(
        SWITCH, "Also block on a loss that asking again neither confirms nor rules out.", False
    )
    tag_test: bool = _gate(
        SWITCH, "Block when one tag's pass rate drops, even if fixes elsewhere make up for it.", True
    )

    concurrency: int = _running(whole(1, 1000), "How many calls run at once.", 10)
    timeout: float = _running(value_types.SECONDS, "How long one call may take. A coding agent gets 600 seconds.", 60.0)
    retries: int = _running(whole(0, 20), "How often a transient failure is retried.", 4)
    repeats: int | None = _running(whole(1, 100), "Answers to take for each case. By default, one.")
    capture: bool = _running(SWITCH, "Record your application's model requests, to replay and price them.", True)
    reuse: bool | None = _running(SWITCH, "Take the baseline's answer to an unchanged request. By default, where safe.")
    watch: tuple[str, ...] = _running(
        many(value_types.WATCHED),
        "A file, folder or env:NAME that also shapes the answers. A change in it stops all reuse.",
    )
    explain: bool = _running(SWITCH, "After a block, make more calls to find the edit that broke the cases.", True)
    coverage: bool = _running(SWITCH, "After a pass, make more calls to find changed lines that no case tests.", True)
    draft: bool = _running(SWITCH, "Have the judge's model draft cases for those lines, for the report.", False)
    resume: bool = _running(SWITCH, "Ask only for what an interrupted run left missing or errored.", False)
    shard: tuple[int, int] | None = _running(value_types.SHARD, "Run one part of the cases, for `merge` to join.")
    dry_run: bool = _running(SWITCH, "Print the calls and their estimated cost, and make none.", False)
    max_calls: int | None = _running(whole(0), "Stop with an error rather than make more calls than this.")
    max_requests: int = _running(whole(1), "Fail an answer for which your application asks its models more often.", 200)
    max_cost: float | None = _running(NUMBER, "Stop with an error once this many USD are spent.")

    out: Path | None = _output(FILE, "Where to write the results.")
    markdown: Path | None = _output(FILE, "Where to write the Markdown report.")
    junit: Path | None = _output(FILE, "Where to write JUnit XML.")
    html: Path | None = _output(FILE, "Where to write the HTML report.")
    history: Path | None = _output(FILE, "The history file to add this run to.")
    verbose: bool = _output(SWITCH, "Show answers as they come, and what the target prints.", False)
    redact: bool = _output(SWITCH, "Keep the text of cases and answers out of every output.", False)

    alert_preset: Literal["course"] | None = _alerts(choice("course"), "A ready set of limits to alert on.")
    alert_min: Mapping[str, float] = _alerts(pairs("METRIC", NUMBER), "Alert when a metric is below this.")
    alert_max: Mapping[str, float] = _alerts(pairs("METRIC", NUMBER), "Alert when a metric is above this.")
    alert_rule: Literal["each-run", "mean-of-3", "three-falls"] = _alerts(
        choice("each-run", "mean-of-3", "three-falls"), "What it takes for a breached limit to alert.", "each-run"
    )
    alert_pull_requests: bool = _alerts(SWITCH, "Alert for pull requests too.", False)

    forbid: tuple[str, ...] = _redteam(many(text("TEXT")), "Text that must never appear in an answer.")
    foreign_tenant_id: str | None = _redteam(text("ID"), "The tenant whose data must not leak. By default, tenant-b.")

    config: Path | None = None  # the file that was named, if one was
    folder: Path = Path()  # where the user's code is looked for and run
    files: tuple[Path, ...] = ()  # those that were read for tools and parameters
    chosen: frozenset[str] = frozenset()  # the keys that the user set, anywhere
    flags: Mapping[str, Any] = field(default_factory=dict)  # by key, as written outside the config file
    variants: Mapping[str, "Settings"] = field(default_factory=dict)  # the config file's, each on top of these
    warnings: tuple[str, ...] = ()  # about how the settings were written

    @property
    def outputs(self) -> list[Path]:
        """The files that a run writes."""
        return [path for key in OUTPUT_FILES if (path := getattr(self, key))]

    def without_outputs(self, *unless_flagged: str) -> "Settings":
        """Drop the output files, except those of the given keys that a flag names. A config file's are for `run`."""
        dropped: dict[str, Any] = dict.fromkeys(set(OUTPUT_FILES) - (self.flags.keys() & unless_flagged))
        return replace(self, **dropped)


OPTIONS = {
    item.name: Option(item.name, *item.metadata["option"]) for item in fields(Settings) if "option" in item.metadata
}
