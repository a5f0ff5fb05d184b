"""HTTP with retries, within each server's rate limit."""

from __future__ import annotations

import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote

import httpx
import tenacity

from tapehouse import __version__
from tapehouse.core.errors import DataError, InputError
from tapehouse.warehouse.exchanges.base import Host, NotPublishedError, ThrottledError

_Result = TypeVar("_Result")

ATTEMPTS = 5
BACKOFF_SECONDS = 0.25
STALL_SECONDS = 30.0
LONGEST_PAUSE_SECONDS = 300
_UNREACHABLE = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_BANNED = 418
_INVALID_SYMBOL = re.compile(r": *-1121")  # the code at Binance and MEXC


class _ServerError(DataError):
    """The server failed, and may not next time."""


class Client:
    """Safe across threads. Given a `base_url`, it contacts no other server."""

    def __init__(self, base_url: str | None = None) -> None:
        if base_url is not None and not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", base_url):
            raise InputError(f"{base_url!r} is not an address. Write --base-url as http://HOST[:PORT][/PATH].")
        self.base_url = base_url
        self._http = httpx.Client(
            headers={"User-Agent": f"tapehouse/{__version__}", "Accept-Encoding": "identity"},
            timeout=httpx.Timeout(STALL_SECONDS, connect=10),
            follow_redirects=True,
            event_hooks={"request": [self._keep_to_mirror]},
        )
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._next_turn: defaultdict[Host, float] = defaultdict(lambda: -math.inf)
        self._paused_until: defaultdict[Host, float] = defaultdict(float)
        self._given_up: dict[str, str] = {}  # root -> why

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._http.close()

    def url(self, host: Host, path: str) -> str:
        return f"{self._root(host)}/{quote(path)}"

    def download(self, host: Host, path: str, file: Path) -> None:
        def save(response: httpx.Response) -> None:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as sink:
                for chunk in response.iter_raw():
                    self._sleep(0)
                    sink.write(chunk)

        self._get(host, path, {}, save)

    def text(self, host: Host, path: str, **query: str | int) -> str | None:
        """None where the server has no such page."""
        with suppress(NotPublishedError):
            return self._get(host, path, query, lambda response: response.read().decode("utf-8", "replace"))
        return None

    def json(
        self, host: Host, path: str, unwrap: Callable[[Any], Any] = lambda reply: reply, /, **query: str | int
    ) -> Any:
        """`unwrap` takes the result out of a reply, or raises the error that the reply holds."""

        def parse(response: httpx.Response) -> Any:
            response.read()
            return unwrap(response.json())

        return self._get(host, path, query, parse, unwrap)

    def linked_folders(self, host: Host, path: str) -> list[str]:
        """The folders that an HTML index links to."""
        links = re.findall(r'href="([^"/?.][^"/?]*)/"', self.text(host, path) or "")
        return [unquote(link) for link in links]

    def _root(self, host: Host) -> str:
        return (self.base_url or host.root).rstrip("/")

    def _keep_to_mirror(self, request: httpx.Request) -> None:
        if self.base_url and request.url.host != httpx.URL(self.base_url).host:
            raise DataError(f"{self.base_url} redirects to {request.url.host}. To trust that, give it as --base-url.")

    def _get(
        self,
        host: Host,
        path: str,
        query: Mapping[str, str | int],
        consume: Callable[[httpx.Response], _Result],
        unwrap: Callable[[Any], Any] | None = None,
    ) -> _Result:
        url, root = self.url(host, path), self._root(host)

        def attempt() -> _Result:
            self._wait_turn(host)
            if root in self._given_up:
                raise DataError(self._given_up[root])
            with self._http.stream("GET", url, params=query or None) as response:
                if not response.is_success:
                    self._raise_for(host, response, unwrap)
                return consume(response)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((httpx.TransportError, _ServerError, ThrottledError)),
            stop=_is_hopeless,
            wait=tenacity.wait_exponential(BACKOFF_SECONDS),
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except _UNREACHABLE as error:
            self._given_up[root] = f"{root} cannot be reached ({error or 'no answer'})."
            raise DataError(self._given_up[root]) from error
        except httpx.HTTPError as error:
            raise DataError(f"{url} could not be fetched ({error or type(error).__name__}).") from error

    def _raise_for(self, host: Host, response: httpx.Response, unwrap: Callable[[Any], Any] | None) -> None:
        status, url = response.status_code, response.url.copy_with(query=None)
        message = f"{url} answered {status} {response.reason_phrase}"
        response.read()
        pause = _retry_after(response)
        if status == _BANNED or pause > LONGEST_PAUSE_SECONDS:
            self._given_up[self._root(host)] = f"{message}, and asks for a pause of {pause:.0f} s. Try again later."
            raise DataError(self._given_up[self._root(host)])
        with self._lock:
            self._paused_until[host] = max(self._paused_until[host], time.monotonic() + pause)
        if status in (httpx.codes.TOO_MANY_REQUESTS, host.throttle_status):
            raise ThrottledError(f"{message}.")
        if response.is_server_error or status == httpx.codes.REQUEST_TIMEOUT:
            raise _ServerError(f"{message}.")
        if status in (httpx.codes.NOT_FOUND, httpx.codes.GONE) or _INVALID_SYMBOL.search(response.text):
            raise NotPublishedError(f"{message}.")
        if unwrap and "json" in response.headers.get("Content-Type", ""):
            unwrap(response.json())
            message += f": {response.text[:200]}"
        raise DataError(f"{message}.")

    def _wait_turn(self, host: Host) -> None:
        while (pause := self._paused_until[host] - time.monotonic()) > 0:
            self._sleep(pause)
        with self._lock:
            now = time.monotonic()
            turn = max(now - host.burst_seconds, self._next_turn[host])
            self._next_turn[host] = turn + (1 / host.requests_per_second if host.requests_per_second else 0)
        self._sleep(turn - now)
        if self._paused_until[host] > time.monotonic():
            self._wait_turn(host)

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise DataError("The download was stopped.")


def _is_hopeless(state: tenacity.RetryCallState) -> bool:
    """A machine without a network should say so at once."""
    error = state.outcome.exception() if state.outcome else None
    return state.attempt_number >= (2 if isinstance(error, _UNREACHABLE) else ATTEMPTS)


def _retry_after(response: httpx.Response) -> float:
    """Seconds, which the header gives as a number or a date."""
    header = response.headers.get("Retry-After", "0")
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return float(parsedate_to_datetime(header).timestamp() - time.time())
    return 0
