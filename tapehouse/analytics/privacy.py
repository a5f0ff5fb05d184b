"""A run as others may see it: without secrets, and without the folders of the machine that made it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from tapehouse.core.notifications import secrets
from tapehouse.warehouse.run_types import RunHeader

REMOVED = "REMOVED"

_SECRET_NAME = r"\w*(?:token|secret|passw(?:or)?d|passphrase|api_?key|access_?key|private_?key|webhook(?:_url)?)"
_ASSIGNED_SECRET = re.compile(rf"""\b({_SECRET_NAME}["']?(?:\s*:\s*str)?\s*[=:]\s*)(["'])[^"'\n]+\2""", re.IGNORECASE)
_BARE_SECRETS = (
    r"\d{6,}:[\w-]{30,}",  # a Telegram bot's token
    r"(?<=://)[^\s/@:]+:[^\s/@]+(?=@)",  # a password in an address
    r"(?<=token=)[\w.%-]{12,}",
)
_BARE_SECRET = re.compile("|".join(_BARE_SECRETS))
# Within quotes, or as a whole value, a folder's name may hold spaces.
_QUOTED_FOLDERS = re.compile(
    r"""(?:^|(?<=["']))(?:~|[A-Za-z]:)?[\\/]+(?:[^\\/"'\n]+[\\/]+)+(?=[^\\/"'\n]*(?:["']|\Z))"""
)
_BARE_FOLDERS = re.compile(r"(?<=[\s=(])(?:~|[A-Za-z]:)?[\\/](?:[\w.-]+[\\/])+")
_ROOTED = re.compile(r"~|[A-Za-z]:|/(?:home|Users)/")


def public_header(header: RunHeader) -> RunHeader:
    fields = ("name", "comment", "config", "sources", "fingerprint", "notes")
    header = _with_sources_by_file_name(header)
    return replace(header, **{field: _scrubbed(getattr(header, field)) for field in fields})


def scrub(text: str) -> str:
    for secret in secrets():
        text = text.replace(secret, REMOVED)
    text = _BARE_SECRET.sub(REMOVED, _ASSIGNED_SECRET.sub(rf"\1\2{REMOVED}\2", text))
    return _BARE_FOLDERS.sub(_drop_if_local, _QUOTED_FOLDERS.sub(_drop_if_local, text))


def _with_sources_by_file_name(header: RunHeader) -> RunHeader:
    """Two files that only their folders tell apart must not become one, so the later is numbered."""
    sources: dict[str, str] = {}
    entries = [dict(entry) for entry in header.config.get("strategies", ())]
    for number, (path, text) in enumerate(header.sources.items(), start=1):
        # Either kind of separator ends a folder's name here, so no name can lead out of a bundle.
        if (name := PureWindowsPath(path).name) in sources:
            name = f"{number}_{name}"
            for entry in entries:
                entry["strategy"] = entry["strategy"].replace(path, name)
        sources[name] = text
    return replace(header, sources=sources, config={**header.config, **({"strategies": entries} if entries else {})})


def _drop_if_local(folders: re.Match[str]) -> str:
    """`/a/b/` may as well be two divisions, or part of a web address."""
    top = folders[0].strip("/").partition("/")[0]
    is_local = _ROOTED.match(folders[0]) or any(entry.name == top for entry in Path("/").iterdir())
    return "" if is_local else folders[0]


def _scrubbed(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {scrub(key): _scrubbed(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(item, name) for item in value]
    if not isinstance(value, str):
        return value
    return REMOVED if value and re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) else scrub(value)
