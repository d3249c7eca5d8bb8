"""The dashboard in a real Chromium. With FALLOW_TEST_SCREENSHOTS set to a folder, it leaves pictures there."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.serving import Server
from support.user import until

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)

# With these it contacts nothing by itself.
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[f"--{flag}" for flag in QUIET.split()])


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, the content security policy objects, or another host is asked for anything."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda it: it.type != "error" or "Failed to load resource" in it.text or faults.append(it.text))
    page.on("request", lambda it: re.match(r"(blob:)?http://127\.0\.0\.1:", it.url) or faults.append(it.url))
    yield page
    page.close()
    assert faults == []


def photograph(page, name):
    if folder := os.environ.get("FALLOW_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_watch_a_campaign_read_a_failure_retry_and_cancel(server, page):
    user, state = server.user, page.locator(".top > .pill").first
    page.goto(f"{server.url}/#token={server.token}")
    expect(page.get_by_text("No campaigns yet")).to_be_visible()
    expect(page.locator("pre").first).to_contain_text("fallow submit")
    assert server.token not in page.url + page.evaluate("JSON.stringify(localStorage)")
    photograph(page, "empty")

    (user.folder / "words").write_text(f"one\n{MARKUP}\nthree\nfour\n")
    command = (
        "until [ -e go-$FALLOW_TASK ]; do sleep 0.1; done; "
        "[ $FALLOW_TASK != 2 -o -e mended ] || { echo cannot read {} >&2; exit 3; }"
    )
    user.fallow("submit", command, "--params", "words", "--name", "<i>50% & #1?")
    expect(page.get_by_role("heading", name="All is well")).to_be_visible()
    expect(page.get_by_text("0 of 4 done · 4 running")).to_be_visible()
    for task in (1, 2):
        (user.folder / f"go-{task}").touch()
    expect(page.get_by_text("1 of 4 done · 1 failed · 2 running")).to_be_visible()
    expect(page.get_by_role("heading", name="1 campaign needs you")).to_be_visible()
    photograph(page, "overview")

    page.get_by_role("link", name="<i>50% & #1?").last.click()
    page.get_by_role("link", name="task 2", exact=True).click()
    expect(page.locator(".log")).to_have_text(f"cannot read {MARKUP}")
    assert page.locator("main img, main i").count() == 0
    photograph(page, "log")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == f"cannot read {MARKUP}\n"
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="task 2", exact=True)).to_be_focused()

    def press(name):
        button = page.get_by_role("button", name=name, exact=True)
        expect(button).to_be_enabled()
        button.press("Enter")

    (user.folder / "mended").touch()
    press("Retry 1 failed")
    expect(page.get_by_role("img", name="2 of 4 tasks done")).to_be_visible()
    press("Pause")
    expect(state).to_have_text("paused")
    page.get_by_label("Priority").fill("7")
    page.keyboard.press("Enter")
    expect(page.get_by_text("priority 7")).to_be_visible()
    press("Resume")
    expect(state).to_have_text("running")
    press("Cancel")
    photograph(page, "cancel")
    press("Cancel the campaign")
    expect(state).to_have_text("cancelled")
    until(lambda: user.counts("<i>50% & #1?")["cancelled"] == 2)

    page.get_by_role("link", name="Control loop").click()
    expect(page.get_by_role("columnheader", name="Why")).to_be_visible()
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("Lost the server")
    photograph(page, "lost")
    restarted = Server(user, "--port", server.url.rpartition(":")[2])
    press("Sign in again")
    page.get_by_label("Token").fill(server.token)
    photograph(page, "entrance")
    page.keyboard.press("Enter")
    expect(state).to_have_text("cancelled")
    restarted.stop()


def test_a_workflow_shows_names_and_why_a_task_did_not_run(server, page):
    (server.user.folder / "flow.toml").write_text(
        'task = [{name = "fit", run = "exit 3"}, {name = "plot", run = "true", after = ["fit"]}]'
    )
    server.user.fallow("flow", "run", "flow.toml", "--name", "w", status=1)
    page.goto(f"{server.url}/#token={server.token}")
    page.get_by_role("link", name="w", exact=True).last.click()

    expect(page.locator("tbody tr").last).to_have_text(re.compile("2cancelledplottrue.*a dependency failed"))
    page.get_by_role("link", name="fit", exact=True).click()
    expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text("fit")


def test_a_colleague_searches_in_a_narrow_dark_window_and_cannot_steer(finished, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{finished.url}/#token={finished.read_only_token}")
    tasks = page.locator("tbody tr a")

    def assert_it_fits(name):
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        photograph(page, name)

    expect(page.get_by_text("298 of 301 done")).to_be_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 22)"
    assert_it_fits("narrow-overview")
    page.get_by_role("link", name="c", exact=True).last.press("Enter")
    page.get_by_role("link", name="Next").press("Enter")
    expect(tasks.first).to_have_text("26")
    page.keyboard.press("/")
    page.keyboard.type("code=3")
    expect(tasks).to_have_text(["7", "107", "207"])
    expect(page.get_by_label("Search tasks")).to_be_focused()
    assert page.get_by_role("button").count() == 0
    assert_it_fits("narrow-campaign")

    page.get_by_role("link", name="Clusters").click()
    page.get_by_role("link", name="local").click()
    expect(page.get_by_role("heading", name="Control loop")).to_be_visible()
    assert_it_fits("narrow-cluster")

    page.get_by_role("link", name="Simulations").click()
    for name in ("auto", "fill"):
        page.get_by_label(f"Compare runs/{name}").check()
    page.get_by_role("link", name="Compare").click()
    expect(page.get_by_role("row", name="harvest.controller auto fill").first).to_be_visible()
    expect(page.get_by_role("img", name="Useful and wasted time")).to_be_visible()
    assert_it_fits("narrow-comparison")
