"""Signing in, by the link that `crewline console` prints or with a token."""

from http import HTTPStatus

from aiohttp import web

from crewline.common.v1.errors_pb2 import REASON_UNAUTHENTICATED
from crewline.gates.v1.tokens_pb2 import RedeemTicketRequest
from crewline.gates.v1.users_pb2 import GetCurrentUserRequest
from crewline_common.clients import acting_with
from crewline_common.errors import CrewlineError
from crewline_console.keys import PEERS, SETTINGS, SIGNER
from crewline_console.rendering import page
from crewline_console.signing import COOKIE, SESSION_SECONDS
from crewline_console.visit import Screens, Visit

routes = web.RouteTableDef()
screens = Screens()


@routes.post("/signin/ticket")
async def issue_ticket(request: web.Request) -> web.Response:
    """So that the link, which browsers and shells remember, doesn't hold a lasting token."""
    token = await _checked(
        request, request.headers.get("Authorization", "").removeprefix("Bearer ")
    )
    return web.json_response({"path": f"/signin?ticket={request.app[SIGNER].ticket(token)}"})


@routes.get("/signin", allow_head=False)
async def follow_link(request: web.Request) -> web.Response:
    if "ticket" not in request.query:
        return page("signin.html", problem="", destination="/")
    if not (token := await _redeemed(request)):
        problem = "That link has been used, or is more than five minutes old."
        return page("signin.html", HTTPStatus.UNAUTHORIZED, problem=problem, destination="/")
    return _signed_in(request, token, "/")


@routes.get("/")
@routes.get("/{kind:p|w}/{rest:.*}")
async def outside_a_session(_: web.Request) -> web.Response:
    """The page's script goes on to the same address in the browser's session, if it has one."""
    raise web.HTTPUnauthorized(text="You aren't signed in.")


@routes.post("/signin")
async def sign_in(request: web.Request) -> web.Response:
    form = await request.post()
    token = await _checked(request, str(form.get("token", "")))
    destination = str(form.get("destination", ""))
    here = destination.startswith(("/p/", "/w/")) and destination.isprintable()
    return _signed_in(request, token, destination if here else "/")


@screens.post("/signout")
async def sign_out(visit: Visit) -> web.Response:
    response = visit.done(go_to="/signin")
    response.del_cookie(COOKIE, path=visit.root)
    return response


async def _checked(request: web.Request, token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise CrewlineError(REASON_UNAUTHENTICATED, "That isn't a token. Copy it again.")
    with acting_with(token):
        await request.app[PEERS].users.GetCurrentUser(GetCurrentUserRequest())
    return token


async def _redeemed(request: web.Request) -> str:
    """The token in the link's ticket, the first time."""
    ticket_id, token = request.app[SIGNER].in_ticket(request.query["ticket"])
    if not token:
        return ""
    with acting_with(token):
        use = await request.app[PEERS].tokens.RedeemTicket(RedeemTicketRequest(ticket_id=ticket_id))
    return token if use.first else ""


def _signed_in(request: web.Request, token: str, destination: str) -> web.Response:
    signer, public = request.app[SIGNER], request.app[SETTINGS].console_url
    root = signer.root(token)
    response = web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": root + destination})
    response.set_cookie(
        COOKIE,
        signer.cookie(token),
        path=root,
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="Lax",
        secure=bool(public and public.scheme == "https"),
    )
    return response
