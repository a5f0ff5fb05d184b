"""Who may use the workbench. It runs code, so each request must come from its own page, or carry its token."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

_MOST_UPLOAD_BYTES = 8 << 30
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, token: str, port: int) -> None:
        self._token = token
        self._hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
        # Browsers share cookies between ports, and two workbenches must not overwrite each other's.
        self._cookie = f"tapehouse-{port}"

    async def __call__(self, request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._refusal(request) or await respond(request)
        if response.status_code < 400 and self._is_token(request.query_params.get("token")):
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host not in self._hosts:
            return PlainTextResponse("The workbench answers only at the address that `tapehouse serve` printed.", 403)
        if origin not in (None, f"http://{host}"):
            return PlainTextResponse("The workbench takes no requests from other sites.", 403)
        _, _, authorization = request.headers.get("authorization", "").partition(" ")
        is_given = self._is_token(request.query_params.get("token")) or self._is_token(authorization)
        # A browser sends the cookie for any page on this machine, so alone it may only read.
        may_use_cookie = request.method in ("GET", "HEAD") or origin is not None
        if not is_given and not (may_use_cookie and self._is_token(request.cookies.get(self._cookie))):
            return PlainTextResponse("Open the address, token included, that `tapehouse serve` printed.", 401)
        if int(request.headers.get("content-length", 0)) > _MOST_UPLOAD_BYTES:
            return PlainTextResponse("An upload holds at most 8 GiB. Land a larger file with: tapehouse import", 413)
        return None

    def _is_token(self, given: str | None) -> bool:
        return given is not None and secrets.compare_digest(given.encode(), self._token.encode())
