"""Signs people in and out."""

from aiohttp import web

from redrive.console import forms
from redrive.console.access.return_page import return_page, sign_in_path
from redrive.console.access.sessions import SESSION_SECONDS
from redrive.console.links import redirect
from redrive.console.site import SITE

routes = web.RouteTableDef()


@routes.get("/login")
async def login_page(request: web.Request) -> web.Response:
    """Ask for the token, unless the visitor does not need to sign in or came by the printed link."""
    guard = request.app[SITE].guard
    if guard.with_link and guard.accepts(request.query.get("token", "")):
        raise _redirect_with_cookie(request, return_page(request), guard.sessions.start(), SESSION_SECONDS)
    if guard.may_view(request):
        raise redirect(request, return_page(request))
    return _form(request, wrong=False)


@routes.post("/login")
async def login(request: web.Request) -> web.Response:
    """Check the token, start a session, and go on to the page that was asked for."""
    guard = request.app[SITE].guard
    if not guard.accepts(str((await forms.read_form(request)).get("token", ""))):
        return _form(request, wrong=True)
    raise _redirect_with_cookie(request, return_page(request), guard.sessions.start(), SESSION_SECONDS)


@routes.post("/logout")
async def logout(request: web.Request) -> web.Response:
    """Revoke the visitor's session, and delete its cookie."""
    guard = request.app[SITE].guard
    if session := guard.session(request):
        guard.sessions.revoke(session)
    raise _redirect_with_cookie(request, "login", "", 0)


def _form(request: web.Request, *, wrong: bool) -> web.Response:
    action = sign_in_path(return_page(request))
    return request.app[SITE].render(request, "login", 401 if wrong else 200, wrong=wrong, action=action)


def _redirect_with_cookie(request: web.Request, page: str, session: str, seconds: int) -> web.HTTPSeeOther:
    response = redirect(request, page)
    response.set_cookie(
        request.app[SITE].guard.cookie(request),
        session,
        max_age=seconds,
        # Without a path, the browser limits the cookie to the prefix under which it sees the console.
        path="",
        httponly=True,
        # With "Strict", a link from an alert or a chat would arrive without the cookie.
        samesite="Lax",
        secure=request.headers.get("Origin", "").startswith("https:"),
    )
    return response
