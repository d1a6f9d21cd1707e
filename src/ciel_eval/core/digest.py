"""Stable identity for anything that can be written as JSON."""

import hashlib
import json
import re
from collections.abc import Callable

from ciel_eval.core.secrets import MASK

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode
_MASKED_DIGEST = re.compile(re.escape(MASK) + "[0-9a-f]{16}")


def digest(*parts: object) -> str:
    """Hash the parts to sixteen hex digits. Results files hold these, so the recipe must never change."""
    return _hash(_encode(parts))


def masked_digest(mask: Callable[[str], str], *parts: object) -> str:
    """Digest the parts with their secrets masked, so that the digest cannot confirm a guess at one.

    Such a digest does not change with the secret. To show that, it starts with the mask, as does any made from it.
    """
    text = _encode(parts)
    shown = mask(text)
    is_masked = shown != text or any(isinstance(part, str) and _MASKED_DIGEST.fullmatch(part) for part in parts)
    return MASK * is_masked + _hash(shown)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def position(text: str) -> float:
    """Map a text to a number in [0, 1) that is the same on every machine, for sampling and sharding."""
    return int(digest(text)[:13], 16) / 16**13
