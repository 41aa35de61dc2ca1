"""The viewer in Chromium. Model turns are scripted."""

import contextlib
import io
import re
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from enactor import Agent, Session, tool
from enactor.models import Reply, ScriptedModel, ToolCall
from tests.resume.kit import lines
from tests.support.mail import SENDER, WHY, pause_in_child
from tests.support.viewer import (
    FILES,
    bank,
    customer,
    echo,
    enactor,
    run_with_artifacts,
    send,
    viewing,
)

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with browser.new_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults


@pytest.fixture
def show(page):
    """Start the viewer, and open it."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: page.goto(stack.enter_context(viewing(*arguments)).url)


def python(*sources):
    return ScriptedModel([Reply(calls=[ToolCall.of("run_python", code=code)]) for code in sources])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def resume_as_shown(page, **variables):
    expect(page.locator(".card.settled")).to_be_visible()
    return enactor(*shlex.split(page.locator(".resume code").inner_text())[1:], **variables)


def test_a_childs_calls_are_decided_on_its_parents_page(page, show):
    with pause_in_child() as (agent, run, mailbox):
        show()
        expect(page.locator(".card tbody tr")).to_have_count(2)
        expect(page.locator(".card tbody tr", has_text=SENDER).locator(".why")).to_contain_text(WHY)
        expect(page.locator(".card .why")).to_have_count(1)
        expect(page.locator(".child")).to_contain_text("12 tokens")
        press(page, "Approve all 2")
        expect(page.locator(".card.settled")).to_be_visible()
        page.locator(".child a").click()
        expect(page.get_by_text("Delegated by")).to_contain_text(run.id)
        expect(page.locator(".card")).to_have_count(0)
        assert (agent.resume(run).status, len(mailbox.sent)) == ("done", 2)


def test_approve_then_deny_and_resume(page):
    bank("pay(int(pay(7)[-1]) + 1)", "--journal", "my runs.db")
    with viewing("--journal", "my runs.db") as served:
        page.goto(served.url)
        press(page, "Approve")
        assert resume_as_shown(page)["status"] == "paused"
        expect(page.locator(".card dd")).to_have_text("8")
        page.get_by_label("Reason for a denial").fill("Paid <b>already</b>")
        press(page, "Deny")
        assert "denied by the viewer: Paid <b>already</b>" in resume_as_shown(page)["error"]
        expect(page.locator("summary").first).to_contain_text("allowed by the viewer")
        expect(page.locator(".card, .resume")).to_have_count(0)
    assert lines() == ["7"]


def test_an_unknown_outcome_is_said(page):
    run = bank("pay(7)")
    with viewing(run) as served:
        page.goto(served.url)
        press(page, "Approve")
        assert resume_as_shown(page, SIGNAL_IN_PAY="SIGKILL") is None
        expect(page.locator(".card")).to_contain_text("Outcome unknown")
        press(page, "Run it again")
        assert resume_as_shown(page)["status"] == "ok"
    assert lines() == ["7", "7"]


def test_the_token_leaves_the_address_and_is_needed(page):
    with viewing() as served:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(served.origin)
        expect(page.get_by_role("alert")).to_contain_text("Open the whole link")
        page.goto(served.url)
        expect(page.locator("h1")).to_have_text("No runs yet")
        assert served.token not in page.url
        page.reload()
        run = bank("1")  # the journal is made only now
        expect(page.locator("header")).to_contain_text(run)
        assert all(url.startswith(served.origin) and served.token not in url for url in requests)
    expect(page.get_by_role("alert")).to_contain_text("The viewer has stopped")


def test_a_refresh_does_not_disturb_typing(page):
    run = bank("import asyncio\nawait asyncio.gather(pay(1), pay(2))")
    with viewing(run) as served:
        page.goto(served.url)
        reason = page.get_by_label("Reason for a denial").last
        reason.press_sequentially("Too ")
        first = page.locator(".card tbody th").first.get_attribute("title")
        enactor("resume", run, "--approve", first)
        bank("1")
        expect(page.locator(".run")).to_have_count(2)
        expect(page.locator(".card h2")).to_have_text("Approve pay?")
        page.keyboard.type("much")
        expect(reason).to_have_value("Too much")


def test_markup_and_escapes_stay_text(page):
    text = "<img src=x onerror=alert(1)><script>alert(1)</script>\x1b[31m\u202e\U000e0041"
    code = f"print(echo({text!r}))\nsend(customer()['email'], {text!r} + '\\u200d')"
    model = ScriptedModel([Reply(text=text, calls=[ToolCall.of("run_python", code=code)])])
    with Agent(model, [echo, customer, send]) as agent:
        agent.run(text)
    with viewing() as served:
        page.goto(served.url)
        page.locator("summary code").first.click()
        spelled = text.partition("\x1b")[0] + r"\x1b[31m\u202e\U000e0041"
        for place in ("h1", ".task", ".prose", ".call pre"):
            expect(page.locator(place)).to_have_text(spelled)
        expect(page.locator(".card dl mark")).to_have_text([r"\u202e", r"\U000e0041", r"\u200d"])
        expect(page.locator("body img, body script")).to_have_count(0)
        expect(page.locator(".card")).to_contain_text("ann@example.com")
        assert page.content().count("ann@example.com") == 1


def test_images_and_ten_thousand_calls(page):
    Image.new("RGB", (30, 20)).save(png := io.BytesIO(), "png")
    with Session([echo]) as session:
        code = f"for n in range(10_000):\n    echo(n)\n[{png.getvalue()!r}, b'<svg/>']"
        assert session.run(code).status == "ok"
    with viewing() as served:
        page.goto(served.url)
        expect(page.locator("img")).to_have_js_property("naturalWidth", 30)
        press(page, "10,000 calls")
        expect(page.locator(".marked")).to_contain_text("echo(n)")
        expect(page.locator(".marked")).to_have_id("line-1-2")
        press(page, "Next")
        expect(page.locator(".group .pager")).to_contain_text("to 50 of 10,000")
        page.get_by_label("First call shown").fill("10000")
        page.keyboard.press("Enter")
        expect(page.locator(".call :is(dd, pre)")).to_have_text(["9999", "9999"])
        assert page.locator("*").count() < 500


def test_artifacts_are_previewed_and_downloaded(page):
    run_with_artifacts()
    with viewing() as served:
        page.goto(served.url)
        for alt, width in ("Image in the task", 9), ("chart.png", 7), ("shown-", 5):
            expect(page.get_by_alt_text(alt)).to_have_js_property("naturalWidth", width)
        for name in "<b>café 1.csv", "page.html":
            page.locator(".artifact").get_by_text(name, exact=True).click()
        for start in "a,b", "<h5>Sales</h5>", "<svg xmlns":
            expect(page.locator(".preview pre", has_text=start)).to_be_visible()
        expect(page.locator(".artifact :is(b, h5, svg)")).to_have_count(0)
        with page.expect_download() as download:
            page.locator(".artifact", has_text="page.html").get_by_text("Download").click()
        assert download.value.suggested_filename == "page.html"
        assert download.value.path().read_bytes() == FILES["page.html"]


def test_what_waits_comes_first_and_any_run_can_be_found(page, show):
    with Agent(python("send('a', 'b')"), [send]) as agent:
        agent.run("The oldest", metadata={"user": "u17"})
    with Agent(ScriptedModel(["Done."] * 250)) as agent:
        for number in range(250):
            agent.run(f"Errand {number}.")
    show()
    expect(page).to_have_title("(1) Enactor")
    expect(page.locator("h1")).to_have_text("The oldest")
    tasks = page.locator(".task")
    expect(tasks.first).to_have_text("The oldest")
    page.get_by_label("First run shown").fill("251")
    page.keyboard.press("Enter")
    expect(tasks).to_have_text(["Errand 0."])
    for search, task in ("errand 137.", "Errand 137."), ("u17", "The oldest"):
        page.get_by_label("Search runs").fill(search)
        expect(tasks).to_have_text([task])
    page.get_by_label("Show only").select_option("done")
    expect(page.locator("#runs")).to_have_text("No run matches")
    expect(page).to_have_title("(1) Enactor")
    press(page, "Approve")
    expect(page).to_have_title("Enactor")
    page.get_by_label("Show only").select_option("paused")
    expect(page.locator("#runs h2")).to_have_text("Decided, to be resumed")


def test_forty_calls_are_one_table_whose_decisions_can_be_changed(page, show):
    show(bank("import asyncio\nawait asyncio.gather(*[pay(n) for n in range(100, 140)])"))
    rows = page.locator(".card tbody tr")
    expect(rows).to_have_count(40)
    page.get_by_label("Reason for a denial").fill("Paid already")
    for at in 3, 4:
        rows.nth(at).get_by_role("button", name="Deny").click()
        expect(rows.nth(at)).to_contain_text("Paid already")
        expect(rows.nth(at).locator("td").first).to_have_text(str(100 + at))
    press(page, "Approve the other 38")
    for at, button, tally in (4, "Approve", "39 approved"), (5, "Deny", "38 approved"):
        expect(page.locator(".card h2")).to_have_text("Decided 40 calls")
        rows.nth(at).get_by_role("button", name=button).click()
        expect(page.get_by_role("status")).to_contain_text(tally)
    expect(rows.nth(4)).not_to_contain_text("Paid already")
    resume_as_shown(page)
    assert sorted(lines()) == [str(n) for n in range(100, 140) if n not in (103, 105)]
    denied = page.locator("details", has_text="denied by the viewer")
    denied.locator("code").click()
    expect(denied.locator(".call")).to_have_count(2)
    expect(denied.locator(".facts")).not_to_contain_text([re.compile(r"\d m?s\b")])


def test_a_live_run_advances_under_the_focus_and_its_approver_sees_the_output(page, show):
    turns = threading.Semaphore(30)

    @tool(effect="read", timeout=120)
    def wait_turn(n: int) -> None:
        turns.acquire()

    code = "for n in range(32):\n    print('item', n)\n    wait_turn(n)\nsend('a', 'b')"
    with Session([wait_turn, send]) as session, ThreadPoolExecutor() as pool:
        pool.submit(session.run, code)
        try:
            show()
            expect(page.locator("header")).to_contain_text(re.compile(r"31 calls · \d+\.\d s"))
            expect(page.locator(".stdout")).to_contain_text("item 30")
            group = page.locator("details", has_text="\xd7 3")
            group.locator("summary code").click()
            field = group.get_by_label("First call shown")
            field.fill("2")
            turns.release()
            expect(page.locator(".stdout")).to_contain_text("item 31")
            expect(group.locator(".pager")).to_contain_text("of 31")
            expect(field).to_be_focused()
            expect(field).to_have_value("2")
        finally:
            turns.release(2)
        expect(page.locator(".card .printed")).to_contain_text("item 31")


def test_a_failure_is_marked_beside_the_last_call_and_its_traceback_is_linked(page, show):
    define = "def share(n):\n    return 1 / (549 - n)"
    loop = "for n in range(600):\n    echo(n)\n    echo(None)\n    share(n)"
    with Agent(python(f"{define}\nfinal_answer(None)", loop, "final_answer(1)"), [echo]) as agent:
        first = agent.run("Define.")
        agent.run("Loop.", after=first)
    show()
    failing = page.locator(".failing")
    expect(failing).to_have_id("line-2-4")
    expect(failing).to_contain_text("ZeroDivisionError")
    last = page.locator(".failing + .last")
    expect(last).to_contain_text(re.compile("line 3.*#1,100"))
    expect(last.locator(".output").last).to_have_text("resultNone")
    expect(page.locator(".title strong")).to_have_text(["Action 2", "Action 3"])
    for link, line in ("<action 2>", "line-2-4"), ("<action 1>", "line-1-2"):
        page.get_by_role("link", name=link).click()
        expect(page.locator(".marked")).to_have_id(line)
    expect(page.locator("h1")).to_have_text("Define.")
    expect(page.locator("#ending")).to_have_text("answerNone")


def test_the_advice_for_a_run_begun_in_python_works(page, show):
    with Agent(python("final_answer(send('a', 'b') or 'sent')"), [send]) as agent:
        agent.run("Send.", deps="the bank")
    show()
    press(page, "Approve")
    advice = page.locator(".resume code").inner_text()
    with Agent(python(), [send]) as agent:
        assert eval(advice, {"agent": agent, "deps": "the bank"}).answer == "sent"


def test_the_advice_works_in_a_shell_without_the_journals_variable(page, show):
    show(bank("pay(7)"))
    press(page, "Approve")
    assert resume_as_shown(page, ENACTOR_JOURNAL="another.db")["status"] == "ok"


def test_files_arguments_and_buttons_are_all_within_reach(page, show, tmp_path):
    @tool(effect="write")
    def mail(letter: dict) -> None:
        pass

    (folder := tmp_path / "work").mkdir()
    letter = {"to": {"name": "Ann"}, "body": "Dear Ann,\nto  bob\r\nBye"}
    with Session([mail], workspace=folder) as session:
        session.run("for n in range(130): open(f'{n:03}.txt', 'w').write(str(n))")
        session.run(f"mail({letter!r})")
        show()
        expect(page.locator(".card dt")).to_have_text(["letter", "to", "body"])
        assert page.locator(".card .lines").inner_text() == "Dear Ann,\nto  bob\\x0d\nBye"
        approve = page.get_by_role("button", name="Approve")
        expect(approve).to_be_enabled()
        for key in "Tab", "Enter", "Tab", "Tab", "Tab", "Tab":  # its line, the reason, Deny
            page.keyboard.press(key)
        expect(approve).to_be_focused()
        page.keyboard.press("Enter")
        expect(approve).to_have_text("Approved")
        page.get_by_label("First file shown").first.fill("130")
        page.keyboard.press("Enter")
        page.get_by_text("129.txt").click()
        expect(page.locator(".preview pre")).to_have_text("129")


def test_a_plan_is_approved_once_without_the_rows_that_are_left_out(page, show):
    paid = []

    @tool(effect="write")
    def refund(order: int, cents: int) -> None:
        paid.append(order)

    code = """for n in range(1, 61):
    try:
        refund(n, 100 * n)
    except ToolError as error:
        print(error)
send(echo('ann'), 'Done')"""
    with Session([refund, send, echo]) as session:
        session.run(code)
        show()
        expect(page.locator(".card h2")).to_have_text("Approve this plan of 61 calls?")
        expect(page.locator(".tool h3")).to_have_text(["refund \xd7 60", "send \xd7 1"])
        expect(page.locator(".asks")).to_have_text("refund \xd7 60, send")
        expect(page.locator(".totals .tag")).to_have_text("total cents 183,000")
        expect(page.locator(".output", has_text="read ahead")).to_contain_text("echo \xd7 1")
        refunds = page.locator(".tool").first
        refunds.get_by_label("Include").first.uncheck()  # the call that is pending
        refunds.get_by_label("Next").click()
        refunds.locator("tr", has_text="6000").get_by_label("Include").uncheck()
        expect(page.locator(".totals .tag")).to_have_text("total cents 176,900")
        page.get_by_label("Reason for a denial").fill("By phone")
        press(page, "Approve 59, deny 2")
        expect(page.get_by_role("status")).to_have_text("59 approved · 2 denied")
        for cents, button, total in ("5900", "Deny", "171,000"), ("6000", "Approve", "177,000"):
            refunds.locator("tr", has_text=cents).get_by_role("button", name=button).click()
            expect(page.locator(".totals .tag")).to_have_text(f"total cents {total}")
        assert paid == []
        result = session.resume()
    assert (result.status, paid) == ("ok", [*range(2, 59), 60])
    assert result.stdout == "refund was denied by the viewer: By phone\n" * 2


def test_a_plan_says_what_has_changed_and_what_it_cannot_foresee(page, show):
    address = ["ann"]

    @tool(effect="read")
    def owner() -> str:
        return address[0]

    @tool(effect="write")
    def claim() -> bool:
        return True

    code = "send('a', 'b')\nsend(owner(), 'b')\nif claim():\n    send('c', 'd')"
    with Session([owner, claim, send]) as session:
        plan = session.run(code).plan
        address[0] = "bob"
        session.resume(approve=[plan.id])
        show()
        expect(page.locator(".card")).to_contain_text('"bob", where the plan had "ann"')
        expect(page.locator(".card .notice.wait")).to_contain_text("It may ask for more")
