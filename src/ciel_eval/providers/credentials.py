"""Reads keys and the user's headers from the environment, for models and http targets, and has them masked."""

import re

from ciel_eval.core.errors import MissingKey, UsageError
from ciel_eval.core.provider import ProviderSpec, Runtime

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t\x20-\x7e]*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_BARE_VARIABLE = re.compile(r"\$(\w+)")
_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


def check_headers(spec: ProviderSpec, flag: str = "--header") -> None:
    """Refuse a header that cannot be sent. It quotes neither a value nor a bad name, which may hold a key."""
    for name, value in spec.headers.items():
        if not _NAME.fullmatch(name):
            raise UsageError(f"{flag}: a name holds a space or a colon; write it as NAME=VALUE")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise UsageError(f"{flag}: {name} is worked out for each request; remove it")
        if not _VALUE.fullmatch(value.strip()):
            raise UsageError(f"{flag}: the value of {name} must be one line of ASCII text")


def refuse_variables(text: str, flag: str, header: str = "--header") -> None:
    """Refuse `${VARIABLE}` outside a header, where it would be sent as it is written."""
    for name in filter(str.isupper, _VARIABLE.findall(text)):
        raise UsageError(f"{flag}: ${{{name}}} is filled in only in a {header}; send it there, or write its value")


def expand_headers(spec: ProviderSpec, runtime: Runtime, flag: str = "--header") -> dict[str, str]:
    check_headers(spec, flag)
    headers = {}
    for name, template in spec.headers.items():
        if (bare := _BARE_VARIABLE.search(template)) and bare[1] in runtime.env:
            raise UsageError(f"{flag}: {name} would be sent with {bare[0]} as it is; write ${{{bare[1]}}}")
        for variable in _VARIABLE.findall(template):
            if not read_secret(variable, runtime):
                raise MissingKey(f"{flag}: {name} needs {variable}, which is not set; add it to the environment")
        value = headers[name] = _VARIABLE.sub(lambda match: runtime.env[match[1]].strip(), template).strip()
        if _CREDENTIAL.search(name):
            runtime.secrets.add(value.split(" ", 1)[-1])  # less a scheme such as "Bearer"
    return headers


def read_secret(variable: str, runtime: Runtime) -> str:
    """Return a value fit for a header, or "" when it is not set. A pasted key often ends in a line break."""
    value = runtime.env.get(variable, "").strip()
    runtime.secrets.add(value)
    if not _VALUE.fullmatch(value):
        raise UsageError(f"{variable} holds a line break or a character that is not ASCII; copy its value again")
    return value
