import http.client
import json
import re
import shutil
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MILLISECONDS = 60_000


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client:
    """Speaks HTTP to the console, with whatever headers a test chooses and no redirects."""

    def __init__(self, address):
        self.address = address
        self.url = f"http://{address}"
        self.cookie = ""

    def request(self, method, path, fields=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        usual = {"Cookie": self.cookie, "Content-Type": "application/x-www-form-urlencoded"}
        with closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, fields and urlencode(fields, True), usual | headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def post(self, path, **fields):
        """As the page's own script does."""
        return self.request("POST", path, {"csrf": self.csrf, **fields}, Accept="application/json")

    def link(self, user):
        return self.request("POST", "/signin/ticket", Authorization=f"Bearer {user.token}").json[
            "path"
        ]

    def sign_in(self, user):
        self.cookie = self.get(self.link(user)).headers["Set-Cookie"].partition(";")[0]
        page = self.get(self.get("/").headers["Location"] + "/new")
        self.csrf = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
        return self


@pytest.fixture
def new_client(cluster, workspace):
    cluster.start("console")
    return lambda: Client(cluster.address("console/http"))


@pytest.fixture
def client(new_client, owner):
    return new_client().sign_in(owner)


# Playwright runs an event loop while it lives, which other modules' async tests can't have.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def new_page(browser, new_client):
    """A browser in which that user has followed a sign-in link. A script's error fails the test."""
    pages, faults = [], []

    def open_as(user):
        client = new_client()
        pages.append(page := browser.new_page(base_url=client.url))
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.goto(client.link(user))
        return page

    yield open_as
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def page(new_page, owner):
    return new_page(owner)
