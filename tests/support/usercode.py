"""What tests of the user's own code share."""

import subprocess
import time


def conversation(*texts, **fields):
    """A case in which the user and the assistant take turns, up to the user's last words."""
    roles = ("user", "assistant") * len(texts)
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)], **fields}


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (outcome := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return outcome


def pid_in(file):
    return int(eventually(lambda: file.exists() and file.read_text()))


def ends(pid):
    """A zombie has ended: in a container nobody may be there to reap it."""
    command = ["ps", "-o", "stat=", "-p", str(pid)]
    return eventually(lambda: subprocess.run(command, capture_output=True).stdout.strip()[:1] in (b"", b"Z"))
