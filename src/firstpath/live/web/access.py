"""Who may see positions. Any page open in the user's browser can reach loopback, so Host and Origin are checked too."""

import secrets
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from firstpath.live.addresses import is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _in_query(request: HTTPConnection) -> list[str]:
    """A + stands for a space in a form, but for itself in a token that was pasted, so both readings are tried."""
    given = request.query_params.get("token")
    return [given, given.replace(" ", "+")] if given else []


class Guard:
    """With no token, Host must be a loopback name, which stops DNS rebinding. With one, every request must show it."""

    def __init__(self, app: ASGIApp, token: str | None, port: int) -> None:
        self._app, self._token = app, token
        self._cookie = f"firstpath-{port}"  # browsers share cookies between a host's ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request, answer = HTTPConnection(scope), self._app
        if refusal := self._refusal(request):
            if scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": 1008})
                return
            answer = PlainTextResponse(f"{refusal[1]}\n", refusal[0])
        elif scope["type"] == "http" and scope["path"] == "/" and any(map(self._is_token, _in_query(request))):
            answer = RedirectResponse("./", 303)  # takes the token out of the address bar
            answer.set_cookie(self._cookie, quote(self._token or "", safe=""), httponly=True, samesite="lax")
        await answer(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> tuple[int, str] | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if self._token is None and not is_loopback(_host_name(host)):
            return 403, "This Host is not served. Use localhost, or start firstpath with a token."
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            return 403, "Requests from other sites' pages are not served."
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        shown = (
            bearer if scheme.lower() == "bearer" else None,
            *_in_query(request),
            unquote(request.cookies.get(self._cookie, "")),
        )
        if self._token is not None and not any(map(self._is_token, shown)):
            if any(shown):
                return 401, "This token is wrong. Open the address again with the right ?token=..."
            return 401, "A token is needed: add ?token=... to the address, or send it as a Bearer token."
        return None

    def _is_token(self, shown: str | None) -> bool:
        return bool(shown and self._token and secrets.compare_digest(shown.encode(), self._token.encode()))
