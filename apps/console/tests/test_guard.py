import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from crewline.gates.v1.tokens_pb2 import ListUserTokensRequest, RevokeUserTokenRequest
from crewline.gates.v1.tokens_pb2_grpc import TokenServiceStub
from crewline_console.signing import SESSION_SECONDS, TICKET_SECONDS, Signer
from harness.backlog import Planner
from harness.pages import press


def dev_limit(crewline):
    return next(a for a in crewline("area", "list", "--json").json if a["name"] == "dev")[
        "max_parallel"
    ]


@pytest.mark.rule("CL-55")
def test_the_link_of_crewline_console_signs_in_once(
    new_client, cluster, crewline, owner, workspace
):
    client = new_client()
    link = urlsplit(
        crewline("console", "--json", env={"CREWLINE_CONSOLE_URL": client.url}).json["url"]
    )
    first = client.get(f"{link.path}?{link.query}")
    cluster.restart("console")  # As another replica, it has never seen the link.
    client = new_client()
    second = client.get(f"{link.path}?{link.query}")

    cookie = first.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    assert owner.token not in cookie + link.query
    inside = f"{first.headers['Location']}w/{workspace.id}"
    assert owner.name in client.get(inside, Cookie=cookie.partition(";")[0]).text
    assert (second.status, second.headers["Set-Cookie"]) == (401, None)


def test_links_and_sessions_expire_and_neither_passes_for_the_other(monkeypatch):
    signer = Signer("a secret")
    monkeypatch.setattr("time.time", lambda: 1_000_000)
    ticket, cookie = signer.ticket("token"), signer.cookie("token")
    assert signer.token_in(ticket) == Signer("other").token_in(cookie) == ""
    assert signer.in_ticket(cookie) == ("", "")

    monkeypatch.setattr("time.time", lambda: 1_000_001 + TICKET_SECONDS)
    assert (signer.in_ticket(ticket), signer.token_in(cookie)) == (("", ""), "token")
    monkeypatch.setattr("time.time", lambda: 1_000_001 + SESSION_SECONDS)
    assert signer.token_in(cookie) == ""


def test_nothing_is_shown_without_a_session_or_after_its_token_is_revoked(client, owner, project):
    for cookie in ("", client.cookie[:-9], f"{client.cookie.partition('=')[0]}={owner.token}"):
        answer = client.get(f"/p/{project.id}/settings", Cookie=cookie)
        assert answer.status == 401 and project.name not in answer.text

    tokens = owner.client(TokenServiceStub)
    (token,) = tokens.ListUserTokens(ListUserTokensRequest()).tokens
    tokens.RevokeUserToken(RevokeUserTokenRequest(token_id=token.id))
    assert client.get(f"/p/{project.id}/settings").status == 401


def test_a_pasted_token_signs_in_and_leads_nowhere_but_here(new_client, owner, project):
    def sign_in(token, destination):
        return new_client().request("POST", "/signin", {"token": token, "destination": destination})

    home = sign_in(owner.token, "//elsewhere.example").headers["Location"]
    assert re.fullmatch(r"/s/\w{32}/", home)
    there = sign_in(f" {owner.token}\n", f"/p/{project.id}").headers["Location"]
    assert there == f"{home}p/{project.id}"
    for wrong in ("nonsense", "jeton-é", ""):
        refused = sign_in(wrong, "/")
        assert (refused.status, refused.headers["Set-Cookie"]) == (401, None)


def test_a_form_needs_its_own_sessions_token_and_origin(
    client, new_client, user, project, crewline
):
    path, fields = f"/p/{project.id}/settings/areas", {"area": "dev", "max_parallel": 9}
    anothers = new_client().sign_in(user("owner")).csrf
    for csrf, origin in [
        ("", client.url),
        ("é", client.url),
        (anothers, client.url),
        (client.csrf, "http://127.0.0.1:1"),
        (client.csrf, "null"),
    ]:
        assert client.request("POST", path, fields | {"csrf": csrf}, Origin=origin).status == 403
    assert dev_limit(crewline) == 5

    assert (
        client.request("POST", path, fields | {"csrf": client.csrf}, Origin=client.url).status
        == 303
    )
    assert dev_limit(crewline) == 9


def test_it_answers_only_to_its_own_names(client, workspace):
    def status(host):
        return client.get(f"/w/{workspace.id}/new", Host=host).status

    assert [status(host) for host in ("localhost:1234", "[::1]:80")] == [200, 200]
    for host in ("rebound.example", "127.0.0.1.example", "localhost.example:80", "["):
        assert status(host) == 421
    assert client.get("/healthz", Host="10.0.0.7:8080").status == 200


def test_behind_a_public_address_the_cookie_is_secure(cluster, new_client, owner):
    replica = cluster.replica("console", env={"CREWLINE_CONSOLE_URL": "https://crew.example"})
    client = new_client()
    link, client.address = client.link(owner), cluster.address(f"{replica}/http")

    assert "Secure" in client.get(link, Host="crew.example").headers["Set-Cookie"]
    assert client.get("/signin", Host="other.example").status == 421
    cluster.stop(replica)


def test_every_answer_has_a_strict_policy_and_no_page_loads_from_elsewhere(client, project):
    for path in (f"/p/{project.id}", "/signin", "/nowhere", "/static/console.js"):
        answer = client.get(path)
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe|\*|http|data:", policy)
        assert not re.search(r'(src|href)="(https?:)?//| style=| on\w+=', answer.text)


def test_another_workspaces_pages_do_not_exist(new_client, user, project, workspace):
    client = new_client().sign_in(user())
    for path in (f"/p/{project.id}", f"/p/{project.id}/live", f"/w/{workspace.id}/spend"):
        answer = client.get(path)
        assert answer.status == 404 and project.name not in answer.text


@pytest.mark.rule("RN-127")
@pytest.mark.parametrize("query", ["ref=a&ref=b", "path=a&ref=dev&path=a"])
def test_a_repeated_ref_or_path_is_refused_before_anything_else(new_client, query):
    answer = new_client().get(f"/p/no-such-project/code/file?{query}")
    assert answer.status == 400 and "more than once" in answer.text


def test_a_field_that_cannot_be_right_is_named_in_a_sentence(client, project):
    budgets = f"/p/{project.id}/settings/budgets"
    for amount in ("", "-1", "NaN", "1e99"):
        answer = client.post(budgets, kind="project", amount=amount)
        assert answer.status == 400 and "isn't an amount" in answer.json["error"]
    assert "isn't a choice" in client.post(budgets, kind="galaxy", amount="1").json["error"]
    assert client.get(f"/p/{project.id}?before=yesterday").status == 400
    assert client.post(f"/p/{project.id}/start", text="x" * 5_000_000).status == 413


@pytest.mark.rule("CL-55")
def test_another_server_on_the_machine_learns_nothing_of_the_session(page, neighbour, project):
    address, heard = neighbour
    (cookie,) = page.context.cookies()
    with page.expect_navigation():
        page.evaluate("address => location.assign(address)", address)
    for path in ("/", "/s/", f"/p/{project.id}", "/decide"):
        page.goto(address + path)

    assert len(heard) >= 5 and page.evaluate("localStorage.length") == 0
    assert not re.search(f"Cookie|{cookie['path']}", "".join(heard))


@pytest.mark.rule("CL-55")
def test_a_bookmark_or_anothers_link_leads_into_ones_own_session(page, new_client, user, project):
    theirs = new_client().sign_in(user("viewer"))
    own = page.locator("body").get_attribute("data-root")
    for root in ("", theirs.root):
        page.goto(f"{theirs.url}{root}/p/{project.id}/spend?days=7")
        expect(page).to_have_url(f"{theirs.url}{own}/p/{project.id}/spend?days=7")
    assert theirs.get(f"{own}/p/{project.id}").status == 401

    press(page, "Sign out")
    expect(page.get_by_label("Or paste your token")).to_be_visible()
    assert not page.context.cookies()


@pytest.mark.rule("CL-55")
def test_a_removed_member_gets_no_further_entry_and_can_sign_out(
    new_page, user, crewline, cluster, project
):
    po, member = Planner(cluster.agent(project, "po"), project), user("viewer")
    page = new_page(member)
    page.goto(f"/p/{project.id}")
    # Without its refreshes, only the stream is left to learn that they are out.
    page.route(page.url, lambda route: route.abort())
    po.rules("Links expire")
    expect(page.locator("#feed")).to_contain_text("Links expire")

    with page.expect_response(lambda answer: "/live" in answer.url and answer.status == 404):
        crewline("member", "remove", member.name)
        po.rules("The launch is in March")
    assert "March" not in page.content()

    page.unroute(page.url)
    page.get_by_role("link", name="Back to the projects").click()
    expect(page.get_by_role("heading")).to_have_text("You are in no workspace")
    press(page, "Sign out")
    expect(page.get_by_label("Or paste your token")).to_be_visible()
