"""Messages to Telegram or a webhook. The environment says where, so no token is ever part of a run or a project."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tapehouse.core.errors import DataError, InputError, TapehouseError

TELEGRAM_TOKEN = "TAPEHOUSE_TELEGRAM_TOKEN"
TELEGRAM_CHAT = "TAPEHOUSE_TELEGRAM_CHAT"
TELEGRAM_API = "TAPEHOUSE_TELEGRAM_API"
WEBHOOK_URL = "TAPEHOUSE_WEBHOOK_URL"
NOTIFY_AFTER = "TAPEHOUSE_NOTIFY_AFTER"

_DEFAULT_AFTER_SECONDS = 60
_TIMEOUT_SECONDS = 20
_CAPTION_CHARACTERS = 1024  # Telegram's limit

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """What a job fills in for its message."""

    runs: int = 1
    best: str = ""


def channels() -> list[str]:
    """The names of those that are configured."""
    variables = {"Telegram": TELEGRAM_TOKEN, "webhook": WEBHOOK_URL}
    return [channel for channel, variable in variables.items() if os.environ.get(variable)]


def secrets() -> list[str]:
    return [secret for variable in (TELEGRAM_TOKEN, WEBHOOK_URL) if (secret := os.environ.get(variable))]


@contextmanager
def notifying(job: str) -> Iterator[Outcome]:
    """Report the job in the block if it finishes, and was long. A message that fails costs only a warning."""
    outcome, started = Outcome(), time.monotonic()
    yield outcome
    seconds = time.monotonic() - started
    text = f"{job} finished {outcome.runs:,} run(s) in {timedelta(seconds=round(seconds))}. {outcome.best}".strip()
    details = {"text": text, "job": job, "seconds": round(seconds, 1), "runs": outcome.runs, "best": outcome.best}
    for channel in channels():
        try:
            if seconds < _after_seconds():
                return
            if channel == "Telegram":
                _post(channel, _telegram("sendMessage"), json={"chat_id": _chat(), "text": text})
            else:
                _post(channel, os.environ[WEBHOOK_URL], json=details)
        except TapehouseError as error:
            log.warning(f"No notification was sent: {error}")


def send_file(name: str, content: bytes, caption: str) -> None:
    if not channels():
        raise InputError(f"There is nowhere to send it. Set {TELEGRAM_TOKEN} and {TELEGRAM_CHAT}, or {WEBHOOK_URL}.")
    for channel in channels():
        if channel == "Telegram":
            fields = {"chat_id": _chat(), "caption": caption[:_CAPTION_CHARACTERS]}
            _post(channel, _telegram("sendDocument"), data=fields, files={"document": (name, content)})
        else:
            _post(channel, os.environ[WEBHOOK_URL], data={"text": caption}, files={"file": (name, content)})


def _after_seconds() -> float:
    try:
        return float(os.environ.get(NOTIFY_AFTER) or _DEFAULT_AFTER_SECONDS)
    except ValueError:
        raise InputError(f"{NOTIFY_AFTER} must be a number of seconds.") from None


def _chat() -> str:
    if not (chat := os.environ.get(TELEGRAM_CHAT)):
        raise InputError(f"{TELEGRAM_TOKEN} is set, but {TELEGRAM_CHAT} is not. Set it to your chat's id.")
    return chat


def _telegram(method: str) -> str:
    api = os.environ.get(TELEGRAM_API) or "https://api.telegram.org"
    return f"{api.rstrip('/')}/bot{os.environ[TELEGRAM_TOKEN]}/{method}"


def _post(channel: str, url: str, **body: Any) -> None:
    """The address holds the secret, so neither it nor httpx's own words about it may reach a log or an error."""
    import httpx

    def says_nothing_secret(record: logging.LogRecord) -> bool:
        return str(httpx.URL(url)) not in record.getMessage()

    request_log = logging.getLogger("httpx")
    request_log.addFilter(says_nothing_secret)
    try:
        response = httpx.post(url, timeout=_TIMEOUT_SECONDS, **body)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DataError(f"{channel} could not be reached ({type(error).__name__}). Check its address.") from None
    finally:
        request_log.removeFilter(says_nothing_secret)
    if not response.is_success:
        raise DataError(f"{channel} answered {response.status_code} {response.reason_phrase}. Check its settings.")
