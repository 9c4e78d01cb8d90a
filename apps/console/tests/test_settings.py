import re

import pytest
from playwright.sync_api import expect

from crewline.llm.v1.bindings_pb2 import RemoveBindingRequest, SetBindingRequest
from crewline.llm.v1.bindings_pb2_grpc import BindingServiceStub
from crewline.llm.v1.catalog_pb2 import AddModelRequest
from crewline.llm.v1.catalog_pb2_grpc import CatalogServiceStub
from crewline.llm.v1.chat_pb2 import ChatRequest, Message
from crewline.llm.v1.chat_pb2_grpc import ChatServiceStub
from crewline_common.errors import CrewlineError
from crewline_standin import Model, Reply, Usage
from harness.model import KEY, bind
from harness.pages import expect_toast, go_back, press, say_yes
from harness.people import set_role, unique


@pytest.fixture
def add_model(owner, workspace):
    def add(tools=True):
        name = f"openai-compatible/{unique('model')}"
        request = AddModelRequest(
            workspace_id=workspace.id, model=name, supports_tool_calling=tools
        )
        return owner.client(CatalogServiceStub).AddModel(request).model.id

    return add


@pytest.fixture
def use(owner, project):
    def set_binding(model, level, subject=""):
        request = SetBindingRequest(
            project_id=project.id,
            level=f"BINDING_LEVEL_{level.upper()}",
            subject=subject,
            model=model,
        )
        owner.client(BindingServiceStub).SetBinding(request)

    return set_binding


def chain(page, slot):
    return page.locator(f"#{slot} .chain li").all_inner_texts()


@pytest.mark.rule("RN-470")
def test_a_models_origin_is_a_chain(page, project, model, owner, workspace, add_model, use):
    page.goto(f"/p/{project.id}/settings/models")
    expect(page.locator("#agent-po")).to_contain_text("No model at any level")
    expect(page.locator("#agent-po")).to_contain_text("No spend yet")
    expect(page.locator("#area-qa")).to_contain_text("No default at any level")

    bind(model, owner, workspace)
    use(creatives := add_model(), "agent", "creative")
    use(add_model(), "area", "qa")
    page.reload()
    assert chain(page, "agent-qa") == [
        "workspace set",
        "project empty",
        "area effective",
        "agent empty",
    ]
    assert chain(page, "agent-po")[-2:] == ["agent empty", "from creative effective"]
    expect(page.locator("#agent-po")).to_contain_text(creatives)

    use(add_model(tools=False), "project")
    page.reload()
    assert "project skipped: calls no tools" in chain(page, "agent-po")


@pytest.mark.rule("RN-470")
def test_inheriting_again_when_it_already_does_is_no_failure(page, project, owner, add_model, use):
    use(add_model(), "agent", "po")
    page.goto(f"/p/{project.id}/settings/models")
    elsewhere = RemoveBindingRequest(
        project_id=project.id, level="BINDING_LEVEL_AGENT", subject="po"
    )
    owner.client(BindingServiceStub).RemoveBinding(elsewhere)

    page.get_by_role("button", name="Inherit again").click()

    expect(page.locator("#toasts")).to_have_text("po inherits its model.")
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.rule("RN-470", "CL-50")
def test_a_refused_model_leaves_the_confirmed_one_shown(page, project, add_model, use):
    use(confirmed := add_model(), "agent", "po")
    chat_only, better = add_model(tools=False), add_model()
    page.goto(f"/p/{project.id}/settings/models")
    page.locator("#agent-po").get_by_role("button", name="Change").click()
    expect(page.get_by_label("Fit for agents")).to_be_checked()
    expect(page.locator("#models")).not_to_contain_text(chat_only)

    page.get_by_label("Fit for agents").click()
    page.locator("#models li", has_text=chat_only).get_by_role("button").click()

    expect(page.get_by_role("alert")).to_have_attribute("data-reason", "MODEL_LACKS_TOOLS")
    expect(page.get_by_role("alert")).to_contain_text("Tick “Fit for agents”")
    expect(page.locator("#current")).to_contain_text(confirmed)

    page.locator("#models li", has_text=better).get_by_role("button").click()
    expect(page.locator("#agent-po")).to_contain_text(better)


@pytest.mark.rule("RN-056")
def test_an_anthropic_key_names_its_workspace_and_brings_a_model(page, workspace, model):
    model.models = [Model("claude-sonnet-5-5"), Model("claude-haiku-5-5")]
    page.goto(f"/w/{workspace.id}/settings/keys")
    row = page.locator("#provider-anthropic")
    row.locator("summary").click()
    row.get_by_label("Key").fill(KEY)
    row.get_by_label("Base URL").fill(model.url)
    row.get_by_label("Anthropic workspace").fill("wrkspc_1")
    row.get_by_role("button", name="Save").click()

    expect(page.locator("#toasts")).to_contain_text("claude-sonnet-5-5 is now the default model")
    assert model.other_requests[0].headers["anthropic-workspace-id"] == "wrkspc_1"
    page.goto(f"/w/{workspace.id}/settings/catalogue")
    expect(page.locator("tr", has_text="haiku")).to_contain_text("Prices vary")


@pytest.mark.rule("CL-71", "CL-73")
def test_a_binding_gets_its_reasoning_and_fallbacks(page, project, add_model, use):
    use(add_model(), "agent", "po")
    first, second = add_model(), add_model()
    page.goto(f"/p/{project.id}/settings/models")

    for field, choice in [("Fallback 1", first), ("Reasoning", "High"), ("Fallback 2", second)]:
        page.locator("#agent-po").get_by_role("button", name="Change").click()
        page.get_by_label(field).select_option(label=choice)
        page.get_by_role("button", name="Save").click()

    expect(page.locator("#agent-po")).to_contain_text(f"Falls back on {first}, then {second}")
    expect(page.locator("#agent-po")).to_contain_text("Reasoning: high")


@pytest.mark.rule("CL-50")
def test_the_picker_filters_only_where_it_must_and_says_what_it_hides(
    page, project, add_model, use
):
    use(chat_only := add_model(tools=False), "project")
    picker = f"/p/{project.id}/settings/models/pick"
    page.goto(f"{picker}?level=area&subject=qa")
    expect(page.get_by_label("Fit for agents")).to_be_checked()
    page.goto(f"{picker}?level=project")
    expect(page.get_by_label("Fit for agents")).not_to_be_checked()

    page.get_by_label("Fit for agents").click()

    expect(page.locator("main .notice")).to_have_text(
        re.compile(f"{chat_only}.*isn't known to call tools")
    )


@pytest.mark.rule("CL-50")
def test_a_key_brings_its_models_and_those_that_cannot_be_used_are_marked(
    page, client, workspace, model
):
    tag = unique("picker")
    model.models = [Model(f"~{tag}/latest", 1, 1), Model(f"{tag}/retired", 1, 1)]
    page.goto(f"/w/{workspace.id}/settings/keys")
    row = page.locator("details", has_text="openrouter")
    row.locator("summary").click()
    row.get_by_label("Key").fill("sk-or-0123456789")
    row.get_by_label("Base URL").fill(model.url)
    row.get_by_role("button", name="Save").click()
    expect(page.locator("#toasts")).to_contain_text("openrouter lists 2 models")
    assert "sk-or-0123456789" not in page.content()

    model.models.pop()
    client.post(f"/w/{workspace.id}/settings/catalogue/sync")
    page.goto(f"/w/{workspace.id}/settings/models/pick?level=workspace&q={tag}")

    expect(page.locator("#models li", has_text="latest")).to_contain_text("Free-routing alias")
    expect(page.locator("#models li", has_text="retired")).to_contain_text("Unavailable")


@pytest.mark.rule("CL-51", "RN-102")
def test_controls_follow_the_role_in_the_project(
    new_page, user, owner, workspace, project, add_model, use, crewline
):
    use(model := add_model(), "area", "qa")
    set_role(owner, workspace, demoted := user("maintainer"), "developer", project)
    page = new_page(demoted)

    page.goto(f"/p/{project.id}/settings/models")
    expect(page.locator("#agent-po").get_by_role("button", name="Change")).to_be_enabled()
    expect(page.locator("#area-qa").get_by_role("button", name="Change")).to_be_disabled()
    expect(page.locator("#area-qa")).to_contain_text(model)
    expect(page.locator("#agent-creative").get_by_role("button", name="Change")).to_be_disabled()
    refused = crewline("model", "use", model, "--agent", "creative", user=demoted, code=1)
    assert "needs the maintainer role" in refused.err
    expect(page.get_by_text("need the maintainer role")).to_have_count(1)

    page.goto(f"/p/{project.id}/settings/areas")
    expect(page.locator("#area-dev").get_by_label("At once")).to_be_disabled()
    expect(page.locator("#area-dev").get_by_label("At once")).to_have_value("5")

    page.goto(f"/w/{workspace.id}/new")
    expect(page.get_by_role("button", name="Start")).to_be_enabled()
    expect(page.locator("#role-notice")).to_have_count(0)


def test_each_form_changes_what_it_says(page, project, workspace, user, crewline):
    def save(name="Save", within=page):
        within.get_by_role("button", name=name, exact=True).click()
        expect(page.locator("#toasts")).to_contain_text("Saved")

    member = user("viewer")
    page.goto(f"/p/{project.id}/settings")
    page.get_by_label("Test command").fill("make check")
    page.get_by_label("Cap per task").fill("0.75")
    save()
    settings = crewline("project", "show", "--json").json["settings"]
    assert (settings["test_command"], settings["task_cap_micros"]) == ("make check", 750_000)
    assert settings["setup_command"] is None

    page.get_by_role("link", name="Budgets").click()
    page.get_by_label("Amount").fill("12.50")
    page.get_by_label("At the limit").select_option("allow")
    save()
    expect(page.locator("main")).to_contain_text("$0.00 of $12.50 Only notifies: it stops nothing")

    page.get_by_role("link", name="Permissions").click()
    page.get_by_label("Entry").fill("Terminal(make docs)")
    page.get_by_label("Decision", exact=True).select_option("deny")
    save("Add")
    assert crewline("policy", "check", "make docs", "--json", code=None).json["decision"] == "deny"

    page.get_by_role("link", name="Members").click()
    page.get_by_label(f"Role of {member.name}").select_option("maintainer")
    save(within=page.locator("li", has_text=member.name))
    assert crewline("project", "show", "--json", user=member).json["role"] == "maintainer"


@pytest.mark.rule("RN-101", "RN-041")
def test_an_owner_sees_all_spend_and_a_member_their_own(
    new_client, owner, user, project, bound_model
):
    def call(person):
        request = ChatRequest(project_id=project.id, messages=[Message(role=2, content="Hello")])
        list(person.client(ChatServiceStub).Chat(request))

    member, spend = user("developer"), f"/p/{project.id}/spend"
    assert "No spend yet" in new_client().sign_in(owner).get(spend).text
    bound_model.script(Reply(usage=Usage(100_000, 0, cached=25_000)), repeat=True)
    call(owner), call(owner), call(member)

    all_of_it, own = (new_client().sign_in(each).get(spend).text for each in (owner, member))
    assert all(text in all_of_it for text in ("$0.90", "25%", "By upstream", member.name))
    assert "$0.30" in own
    assert not any(text in own for text in ("$0.90", "$0.60", "By upstream", owner.name))

    bound_model.script(Reply("Hi.", reports_usage=False), match="Hello")
    call(member)
    assert "~$0.30" in new_client().sign_in(member).get(spend).text


@pytest.mark.rule("CL-54")
def test_saving_one_row_keeps_what_was_typed_in_the_others(page, project, workspace):
    page.goto(f"/p/{project.id}/settings/areas")
    page.locator("#area-qa").get_by_label("At once").fill("7")
    page.locator("#area-dev").get_by_label("At once").fill("2,5")
    press(page.locator("#area-dev"), "Save")
    expect(page.locator("#area-dev").get_by_role("alert")).to_contain_text("isn't a whole number")
    page.locator("#area-dev").get_by_label("At once").fill("09")
    press(page.locator("#area-dev"), "Save")
    expect(page.locator("#area-dev").get_by_label("At once")).to_have_value("9")
    expect(page.locator("#area-qa").get_by_label("At once")).to_have_value("7")

    page.get_by_role("link", name="Permissions").click()
    page.get_by_label("Entry").fill("Terminal(make)")
    press(page, "Add")
    expect(page.get_by_label("Entry")).to_have_value("")
    page.get_by_label("Entry").fill("Terminal(curl)")
    page.get_by_label("Decision", exact=True).select_option("deny")
    press(page, "Remove")
    expect_toast(page, "Removed.")
    expect(page.get_by_label("Entry")).to_have_value("Terminal(curl)")
    expect(page.get_by_label("Decision", exact=True)).to_have_value("deny")

    page.goto(f"/w/{workspace.id}/settings/keys")
    other, saved = page.locator("#provider-anthropic"), page.locator("#provider-openai-compatible")
    other.locator("summary").click()
    other.get_by_label("Key").fill("half-typed")
    saved.locator("summary").click()
    press(saved, "Save")
    expect_toast(page, "Saved.")
    expect(other.get_by_label("Key")).to_be_visible()
    expect(other.get_by_label("Key")).to_have_value("half-typed")


@pytest.mark.rule("CL-54")
def test_saving_an_older_page_undoes_nobodys_change(page, project, crewline):
    def stored(*names):
        return [crewline("project", "show", "--json").json["settings"][name] for name in names]

    page.goto(f"/p/{project.id}/settings")
    crewline("project", "set", "--task-cap", "3", "--psychologist")
    page.get_by_label("Test command").fill("make check")
    press(page, "Save")
    expect(page.get_by_label("Cap per task")).to_have_value("3.00")
    assert stored("task_cap_micros", "psychologist_enabled") == [3_000_000, True]

    crewline("project", "set", "--test-command", "make theirs")
    page.get_by_label("Test command").fill("make mine")
    press(page, "Save")
    expect(page.locator("[name=old_test_command]")).to_have_value("make theirs")
    expect(page.get_by_role("alert")).to_contain_text("“Test command” to “make theirs”")
    assert stored("test_command") == ["make theirs"]
    press(page, "Save")
    expect(page.locator("[name=old_test_command]")).to_have_value("make mine")

    crewline("budget", "set", "10", "--policy", "allow")
    page.get_by_role("link", name="Budgets").click()
    page.get_by_label("Renew each month").check()
    crewline("budget", "set", "5", "--policy", "block")
    press(page, "Save")
    expect(page.locator("main .use")).to_have_text("$0.00 of $5.00 a month")


@pytest.mark.rule("CL-53")
def test_adding_changes_nothing_that_is_there(page, project, workspace, user, crewline):
    def decision():
        return crewline("policy", "check", "echo a > secrets/b/c", "--auto", "--json").json[
            "decision"
        ]

    page.goto(f"/p/{project.id}/settings/permissions")
    page.get_by_label("Entry").fill("WriteFile(secrets/)")
    page.get_by_label("Decision", exact=True).select_option("deny")
    press(page, "Add")
    expect_toast(page, "Saved.")
    page.get_by_label("Entry").fill("writefile(./secrets/)")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_have_text(
        "WriteFile(secrets/) is set to deny already, and stays so."
    )
    assert decision() == "deny"
    page.get_by_label("Change WriteFile").select_option("require_approval")
    press(page, "Save")
    expect(page.locator("#permissions .pill")).to_have_text("Ask")
    assert decision() == "require_approval"

    member = user("maintainer")
    page.goto(f"/w/{workspace.id}/settings/members")
    page.get_by_label("User").first.fill(member.name.upper())
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("has the maintainer role already")
    expect(page.get_by_label(f"Role of {member.name}")).to_have_value("maintainer")


@pytest.mark.rule("CL-53")
def test_erasing_a_key_a_budget_or_a_member_asks(
    page, project, workspace, user, crewline, bound_model
):
    member = user("viewer")
    crewline("budget", "set", "20")
    for path, row, button, question, left in [
        (f"/p/{project.id}/settings/budgets", "main", "Remove", "limit of $20.00", "of $20.00"),
        (
            f"/w/{workspace.id}/settings/members",
            f"li:has-text('{member.name}')",
            "Remove",
            member.name,
            member.name,
        ),
        (
            f"/w/{workspace.id}/settings/keys",
            "#provider-openai-compatible",
            "Erase",
            "Erase your key",
            "Ready",
        ),
    ]:
        page.goto(path)
        page.evaluate("document.querySelectorAll('main details').forEach(it => it.open = true)")
        press(page.locator(row), button)
        go_back(page, question)
        page.reload()
        expect(page.locator("main")).to_contain_text(left)

        page.evaluate("document.querySelectorAll('main details').forEach(it => it.open = true)")
        press(page.locator(row), button)
        say_yes(page)
        expect(page.locator("main")).not_to_contain_text(left)


def test_a_key_that_its_provider_rejected_is_not_ready(
    page, workspace, project, owner, bound_model, neighbour
):
    status = page.locator("#provider-openai-compatible .pill")
    bound_model.fail(401)
    request = ChatRequest(project_id=project.id, messages=[Message(role=2, content="Hello")])
    with pytest.raises(CrewlineError):
        list(owner.client(ChatServiceStub).Chat(request))
    page.goto(f"/w/{workspace.id}/settings/keys")
    expect(status).to_have_text("Key rejected")

    status.click()
    page.locator("[open]").get_by_label("Key").fill(KEY)
    press(page.locator("[open]"), "Save")
    expect(status).to_have_text("Ready")

    page.locator("[open]").get_by_label("Base URL").fill(neighbour[0])
    page.locator("[open]").get_by_label("Key").fill("sk-mistyped")
    press(page.locator("[open]"), "Save")
    expect(status).to_have_text("Key rejected")
    expect(page.get_by_role("alert")).to_have_attribute("data-reason", "PROVIDER_AUTH")


@pytest.mark.rule("CL-38")
def test_the_environment_is_worked_out_shown_and_added_to(page, job):
    job("repo", "adopt", job.folder.path)
    page.goto(f"/p/{job.project.id}/settings")

    with page.expect_response(re.compile("/start$")):
        page.get_by_role("button", name="Work it out").click()
    assert job.status() == "prepared"
    page.reload()
    expect(page.locator("#environment")).to_contain_text("bash test.sh")

    page.get_by_label("Services").fill("mail")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("isn't a service")
    page.get_by_label("Services").fill("mail:1025=serve <mail>\n\n")
    page.get_by_label("Toolchains").fill("python=3.12\nnode")
    press(page, "Save")
    expect(page.locator("#environment")).to_contain_text("serve <mail>, at mail:1025")
    expect(page.locator("#environment")).to_contain_text("python 3.12, node")
