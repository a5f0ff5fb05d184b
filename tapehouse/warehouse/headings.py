"""Finds a reader's columns among the headings that people give them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

Spellings: TypeAlias = Mapping[str, Sequence[str]]
"""The columns that a reader knows, each with its other names, best first. Case, spaces and punctuation do not count."""

Headerless: TypeAlias = Sequence[Sequence[str]]
"""The columns, in order, that a text file without a header may have. The number of values picks among them."""

_NOTE = re.compile(r"\(.*|\[\D.*|[\s_](utc|gmt)\s*([+-].*)?$|^(utc|gmt|local)[\s_](?=time\b)", re.IGNORECASE)


@lru_cache(4096)
def key_of(heading: str) -> str:
    return re.sub(r"[\W_]", "", _NOTE.sub("", unicodedata.normalize("NFKC", heading).strip())).lower()


def locate(headings: Sequence[str], spellings: Spellings) -> dict[str, int]:
    keys = [key_of(heading) for heading in headings]
    found = {}
    for name, others in spellings.items():
        candidates = [key_of(other) for other in (others if name in others else (name, *others))]
        if key := next((key for key in candidates if key in keys), None):
            found[name] = keys.index(key)
    return found
