"""Attachments, images and the browser, from the command line to the model."""

import gzip
import io

import pytest
from PIL import Image

from crewline_standin import Fault, Reply, call
from harness.cluster import remove
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.model import bind

GIVE_UP = call("report_blocked", reason="That is all.")
LOOK = call("read_file", path="logo.png")
SERVE = terminal("python3 -Sm http.server 8123", background=True)
WAIT = terminal("until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done")


def png(colour="red", size=(64, 48)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.fixture
def seeing(model, owner, workspace):
    bind(model, owner, workspace, vision=True)
    model.script(APPROVE, agent="qa-*")
    return model


def warnings(job):
    return [each.text for each in job.payloads("delivery.warning")]


@pytest.mark.rule("CL-110", "CL-112")
def test_attachments_reach_the_agents_outlast_the_disk_and_are_never_committed(
    job, seeing, cluster, tmp_path
):
    (shot := tmp_path / "Screenshot 1.02\u202fPM.png").write_bytes(png())
    lines = "first\r\n" + "GET / 200\r\n" * 900_000 + "KeyError: 7\r\n" + "idle\r\n" * 900_000
    (log := tmp_path / "app.log.gz").write_bytes(gzip.compress(lines.encode("utf-16"), 1))
    (later := tmp_path / "app.log").write_text("\x1b[31mStill broken\x1b[0m\n")
    find = call("search", pattern="KeyError", path="/tmp/attachments")
    seeing.script([find, write(), DONE], [find, write(content="Hi.\n"), DONE], agent="dev-*")

    assert job.task("--attach", shot, "--attach", log)["status"] == "awaiting_merge", job.said

    (first,) = seeing.seen(agent="dev-*")
    assert "## /tmp/attachments/Screenshot-1.02-PM.png" in first.text
    assert "## /tmp/attachments/app.log\nfirst\nGET / 200" in first.text
    assert "1,800,002 lines" in first.text and "KeyError" not in first.text
    assert len(first.images) == 1 and first.usage.input < 6000
    assert seeing.seen(agent="qa-*")[0].images == first.images

    cluster.stop("execution")
    remove(cluster.data_dir("execution") / "sandbox/worktrees")
    cluster.start("execution")
    job("revise", "Look again", "--attach", later, code=3)

    second = seeing.seen(agent="dev-*")[1]
    assert second.results[0] == "/tmp/attachments/app.log:900002:KeyError: 7"
    assert second.news.endswith("## /tmp/attachments/app-2.log\nStill broken")
    assert [each.output for each in job.payloads("tool.result") if each.tool == "search"] == [
        second.results[0]
    ] * 2
    files = job.merge().git("ls-files").split()
    assert files == ["README.md", "checks/test_readme", "greeting.txt", "test.sh"]
    kept = "SELECT name FROM attachments WHERE delivery_id = %s"
    assert not cluster.sql("execution", kept, [job.delivery().id])


@pytest.mark.rule("CL-112")
def test_an_idea_comes_with_its_sketch(job, seeing, tmp_path):
    (sketch := tmp_path / "sketch.png").write_bytes(png())
    seeing.script("Who is it for?", agent="creative")

    job("run", "A page like this", "--attach", sketch, code=3)

    (first,) = seeing.requests
    assert len(first.images) == 1 and "## sketch.png" in first.text


@pytest.mark.rule("CL-112")
def test_a_question_takes_a_log_from_standard_input(job, seeing):
    log = "fine\n" * 5000 + "KeyError: 7\n" + "fine\n" * 5000
    find = call("read_attachment", name="stdin.log", containing="keyerror")
    seeing.script(
        [find, call("read_attachment", name="stdin.log", offset=5001)], "A key is missing."
    )

    job("ask", "Why?", "--repo", job.folder.path, "--attach", "-", input=log, code=None)

    assert "## stdin.log\nfine" in seeing.requests[0].text
    found, page = seeing.requests[1].results
    assert found == "5001\tKeyError: 7"
    assert page.startswith(f"{found}\n5002\tfine") and page.endswith("offset=5101.]")


@pytest.mark.rule("CL-112")
def test_a_file_that_cant_be_attached_stops_the_start(job, seeing, tmp_path):
    (tmp_path / "empty.log").touch()
    (tmp_path / "cut.png").write_bytes(png()[:60])
    (tmp_path / "plain.gz").write_text("Not packed.")
    for name, words in {
        "absent.png": "No such file",
        ".": "Is a directory",
        "empty.log": "is empty",
        "plain.gz": "gzip's format",
        "cut.png": "damaged or cut short",
    }.items():
        ran = job("task", "Fix", "--repo", job.folder.path, "--attach", tmp_path / name, code=None)
        assert ran.code in (1, 2) and words in ran.err
    assert not seeing.requests


@pytest.mark.rule("CL-110")
def test_a_model_without_vision_is_told_and_so_is_the_user(job, bound_model, tmp_path):
    (shot := tmp_path / "shot.png").write_bytes(png())
    job.folder.commit({"logo.png": png()})
    bound_model.script(LOOK, GIVE_UP, agent="dev-*")

    job.task("--attach", shot)

    last = bound_model.requests[-1]
    assert not last.images and last.text.count("Your model takes no images") == 2
    assert any("--vision" in each for each in warnings(job))


@pytest.mark.rule("CL-110")
def test_a_provider_that_refuses_images_is_asked_without(job, seeing):
    def refuses(request):
        if request.images:
            return Fault(400, "unknown variant `image_url`, expected `text`")
        return Reply(calls=([LOOK, write(), LOOK, GIVE_UP][request.turn],))

    job.folder.commit({"logo.png": png()})
    seeing.script(refuses, agent="dev-*", repeat=True)

    job.task()

    assert [len(each.images) for each in seeing.requests] == [0, 1, 0, 0, 0]
    assert any("unknown variant" in each for each in warnings(job))


@pytest.mark.rule("CL-32", "CL-110")
def test_images_count_as_images_and_old_ones_go_together(job, model, owner, workspace):
    bind(model, owner, workspace, vision=True, context=50_000, prices=(3, 15, 0.3))
    Image.effect_noise((600, 600), 99).save(file := io.BytesIO(), "png")
    job.folder.commit({f"{n}.png": file.getvalue() for n in range(14)})
    looks = [call("read_file", path=f"{n}.png") for n in range(14)]
    model.script(looks[:6], looks[6:12], looks[12], looks[13], GIVE_UP, agent="dev-*")

    job.task()

    assert [len(each.images) for each in model.requests] == [0, 6, 12, 4, 5]
    assert model.requests[-1].text.count("Its image is hidden") == 9


@pytest.mark.rule("CL-111")
def test_a_web_application_has_the_browser_from_the_start(job, seeing):
    job.folder.commit({"index.html": "<button onclick='greet()'>Greet</button>"})
    mended = write("index.html", "<button onclick='this.after(`Hello`)'>Greet</button>")
    visit = call("browser", url="localhost:8123", click="Greet", width=390)
    seeing.script([SERVE, WAIT, visit], [mended, visit], DONE, agent="dev-*")

    assert job.task("--auto")["status"] == "awaiting_merge", job.said

    first, broken, fixed = seeing.seen(agent="dev-*")
    assert "browser" in first.tools and first.body["tools"] == fixed.body["tools"]
    assert "browser" in seeing.seen(agent="qa-*")[0].tools
    assert "greet is not defined" in broken.results[-1] and len(broken.images) == 1
    assert fixed.results[-1].endswith('Console: nothing.\nText:\n[1 button "Greet"] Hello')


@pytest.mark.rule("CL-111")
def test_elsewhere_it_comes_with_the_first_server_and_stays(job, bound_model):
    bound_model.script(
        terminal("sleep 999", background=True),
        [SERVE, WAIT],
        [call("browser", url="localhost:8123"), write()],
        GIVE_UP,
        agent="dev-*",
    )

    job.task("--auto")

    requests = bound_model.seen(agent="dev-*")
    assert ["browser" in each.tools for each in requests] == [False, False, True, True]
    assert requests[-1].text.count("You now have `browser`") == 1
    assert '"README.md"' in requests[-1].results[-2] and not requests[-1].images
