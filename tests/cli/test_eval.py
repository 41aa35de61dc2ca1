"""`enactor eval`, from its flags to its files. Every turn of the model is scripted."""

import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from enactor.agent._router.profiles import load_profile
from enactor.evals import load_results, open_suite
from enactor.evals._builtin import builtin_suite
from tests.support.mcp_servers import unruly
from tests.support.providers import Call, HttpError

TILL = """
from enactor import tool
from counter import drawer

@tool(effect="write")
def ring() -> int:
    "Ring up a sale."
    drawer.sales.append(1)
    return len(drawer.sales)
"""
CHECKS = """
import till
from enactor import tool
from enactor.evals import Task

@tool
def greet() -> str:
    "Greet."
    return "hi"

def rang_once(run):
    from counter import drawer
    return drawer is till.drawer and drawer.sales == [1]

tasks = [Task("a", "Ring.", check=rang_once), {"id": "b", "task": "Ring.", "check": rang_once}]
"""
INNER = """
import importlib
import counter.drawer
from enactor import tool

@tool
def ring():
    from counter.drawer import sales
    sales.append(1)
    importlib.import_module("late").count.append(1)
    import late
    return len(counter.drawer.sales), len(late.count)
"""
PRIVATE = """
from enactor import tool

@tool(effect="read", sensitive=["email"])
def owner() -> dict:
    "The owner."
    return {"email": "annabel@example.com"}

def check(run):
    raise AssertionError(f"Nothing was sent to {owner()}.")

tasks = [dict(id="a", task="Who?", expect="Bo"), dict(id="b", task="Send.", check=check)]
"""
DRAWER = "counter/drawer.py"
DIRECT = ("--modes", "direct")


@pytest.fixture(autouse=True)
def suite(folder):
    write_suite(2)
    Path("till.py").write_text(TILL)
    Path("counter").mkdir()
    Path(DRAWER).write_text("sales = []")
    Path("checks.py").write_text(CHECKS)
    yield
    for name in ("till", "counter", "counter.drawer", "checks", "inner"):
        sys.modules.pop(name, None)


def write_suite(size):
    rows = ({"id": f"t{n}", "task": "What is six times seven?", "expect": 42} for n in range(size))
    Path("suite.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def evaluate(enactor):
    def evaluate(fake, *flags, suite="suite.jsonl"):
        return enactor("eval", suite, "--json", *fake.flags, *flags)

    return evaluate


def trials(done):
    return load_results(done.json["result"]).trials


def ring_then_answer(seen):
    return seen.results[-1] if seen.results else Call("ring")


def test_all_modes_run_task_by_task_with_the_same_settings(evaluate, serve, journal_path):
    fake = serve(*["42"] * 7, "142")
    done = evaluate(fake, "--tools", "tools.py", "--temperature", 0, "--max-tokens", 99)
    assert done.status == 0
    modes = ["direct", "code", "hybrid", "auto"]
    assert [(t.task, t.mode) for t in trials(done)] == [(t, m) for t in ("t0", "t1") for m in modes]
    assert [done.json["modes"][mode]["passed"] for mode in modes] == [2, 2, 2, 1]
    assert done.json["modes"]["auto"]["failures"]["silent_wrong_answer"] == 1
    assert {(r.body["temperature"], r.body["max_tokens"]) for r in fake.requests} == {(0, 99)}
    assert Path(done.json["report"]).parent == Path(journal_path).parent / "evals"
    assert "[8/8] t1 auto: silent_wrong_answer" in done.err


def test_an_answer_line_is_asked_for_and_unclear_prose_has_its_own_class(enactor, evaluate, serve):
    prose = "42 of the 5,000 orders were late."
    fake = serve(prose, f"{prose}\nAnswer: 42", prose, "41")
    done = evaluate(fake, *DIRECT, "--csv", "out.csv")
    assert "Answer: VALUE" in json.dumps(fake.requests[0].body)
    assert [trial.failure for trial in trials(done)] == ["unclear_answer", None]
    assert done.json["modes"]["direct"]["failures"]["unclear_answer"] == 1
    files = (Path(name).read_text() for name in ("out.csv", done.json["report"]))
    for form in (*files, enactor("eval", "suite.jsonl", *fake.flags, *DIRECT).out):
        assert "unclear_answer" in form


def test_an_import_inside_a_tool_gets_the_modules_of_its_own_trial():
    Path("late.py").write_text("count = []")
    Path("inner.py").write_text(INNER)
    suite = open_suite("suite.jsonl", [Path("inner.py").resolve()])
    with suite.environment("t0") as first, suite.environment("t1") as second:
        rings = [environment.tools[0] for environment in (first, second, first, first, second)]
        assert [ring() for ring in rings] == [(1, 1), (1, 1), (2, 2), (3, 3), (2, 2)]


@pytest.mark.parametrize(
    ("provider", "cap"), [("anthropic", "max_tokens"), ("openai-responses", "max_output_tokens")]
)
def test_the_temperature_is_left_to_the_provider(evaluate, serve, provider, cap):
    fake = serve("42", provider=provider)
    evaluate(fake, *DIRECT, "--only", "*1", "--max-tokens", 99)
    [request] = fake.requests
    assert (request.body.get("temperature"), request.body[cap]) == (None, 99)


def test_instructions_reach_the_model_and_are_recorded(evaluate, serve):
    write_suite(1)
    fake = serve("5")
    done = evaluate(fake, "--modes", "direct", "--instructions", "Be brief.")
    assert fake.requests[0].conversation.instructions.startswith("Be brief.")
    assert load_results(Path(done.json["result"])).settings["instructions"] == "Be brief."


def test_the_report_and_the_exports(enactor, serve):
    exports = ("--out", "r.jsonl", "--html", "copy.html", "--csv", "r.csv")
    done = enactor("eval", "suite.jsonl", *DIRECT, *exports, *serve("42", "41").flags)
    assert "silent_wrong_answer" in done.out
    assert f"Report: {Path('r.html').absolute()}" in done.err
    assert "six times seven" in Path("copy.html").read_text()
    assert "six times seven" in Path("r.csv").read_text()


def test_trials_that_overlap_share_no_state(evaluate, serve):
    together = threading.Barrier(4, timeout=60)

    def turn(seen):
        together.wait()
        assert sorted(seen.tools) == ["greet", "ring"]
        return ring_then_answer(seen)

    flags = ("--tools", "till.py", "--approve-writes", "--repeats", 2, "--concurrency", 4)
    done = evaluate(serve(*[turn] * 8), *DIRECT, *flags, suite="checks.py")
    assert [(trial.passed, trial.answer) for trial in trials(done)] == [(True, "1")] * 4


def test_a_write_is_denied_unless_approved(evaluate, serve):
    fake = serve(*[ring_then_answer] * 2)
    done = evaluate(fake, *DIRECT, "--tools", "till.py", "--only", "a", suite="checks.py")
    [trial] = trials(done)
    assert (done.status, trial.status, trial.passed) == (0, "done", False)
    assert "denied" in trial.answer.lower()
    assert "--approve-writes was not given: ring" in trial.warnings[-1]
    assert "denied in 1 trial" in done.err


def test_the_workspace_and_the_skills_are_copies(evaluate, serve):
    Path("data").mkdir()
    Path("data/n").write_text("41")
    Path("enactor.toml").write_text('skills = "skills"')
    code = "n = int(open('n').read()) + 1\nopen('n', 'w').write(str(n))\nfinal_answer(n)"
    fake = serve(*[f"```python\n{code}\n```"] * 2)
    done = evaluate(fake, "--modes", "code", "--text-actions", "--workspace", "data")
    assert [trial.passed for trial in trials(done)] == [True, True]
    assert Path("data/n").read_text() == "41"
    assert not Path("skills").exists()


def test_a_check_reads_the_workspace_of_its_trial(evaluate, serve):
    Path("data").mkdir()
    check = "lambda run, workspace: (workspace / 'n').read_text() == '42'"
    Path("checks.py").write_text(f"tasks = [dict(id='a', task='Write.', check={check})]")
    fake = serve(Call("run_python", {"code": "open('n', 'w').write('42')"}), "Done.", "Done.")
    assert "Pass --workspace" in evaluate(fake, suite="checks.py").json["error"]
    done = evaluate(fake, "--modes=code", "--repeats=2", "--workspace=data", suite="checks.py")
    first, second = trials(done)
    assert (first.passed, second.passed) == (True, False)
    assert second.reason.startswith("The workspace lacks n.")


def test_no_form_of_the_result_holds_a_private_value(evaluate, serve):
    Path("checks.py").write_text(PRIVATE)
    fake = serve(*[Call("owner"), f"{'so ' * 35}annabel@example.com"] * 2)
    done = evaluate(fake, *DIRECT, "--csv", "r.csv", suite="checks.py")
    assert all("<private:" in trial.answer and "<priv" in trial.reason for trial in trials(done))
    files = (Path(name).read_text() for name in ("r.csv", done.json["result"], done.json["report"]))
    assert not any("annabel" in text for text in (done.out, done.err, *files))


def test_each_trial_has_its_own_mcp_server(evaluate, serve):
    Path("servers.json").write_text(json.dumps({"mcpServers": {"one": unruly()}}))
    fake = serve(*[Call("about"), lambda seen: seen.results[-1]] * 2)
    done = evaluate(fake, *DIRECT, "--mcp", "servers.json")
    assert len({json.loads(trial.answer)["pid"] for trial in trials(done)}) == 2


def test_direct_stays_typed_under_text_actions(evaluate, serve):
    fake = serve("42", "```python\nfinal_answer(42)\n```")
    evaluate(fake, "--modes", "direct,code", "--text-actions", "--only=t0", "--tools", "tools.py")
    assert [bool(request.conversation.tools) for request in fake.requests] == [True, False]


def test_a_journal_in_memory(evaluate, serve, monkeypatch, folder):
    for variable in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(variable, str(folder / "state"))
    done = evaluate(serve("42", "7"), *DIRECT, "--journal", ":memory:")
    assert [trial.failure for trial in trials(done)] == [None, "silent_wrong_answer"]
    assert Path(done.json["report"]).is_relative_to(folder / "state")


def test_the_profile_leaves_out_what_the_model_could_not_help(evaluate, serve, journal_path):
    write_suite(5)
    fake = serve("42", HttpError(400), "7", "7", Call("run_python", {"code": "ring()"}), "Denied.")
    done = evaluate(fake, "--modes", "code", "--tools", "till.py")
    assert (done.status, trials(done)[1].failure) == (0, "provider_error")
    profile = load_profile(fake.model, fake.base_url, journal_path)
    assert (profile.trials, profile.code_passed) == (3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_eval_resumes(evaluate, serve, ending):
    def interrupt(seen):
        process.send_signal(ending)
        process.wait()
        return "lost"

    fake = serve("42", interrupt, "42")
    command = [sys.executable, "-m", "enactor", "eval", "suite.jsonl", *DIRECT, *fake.flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
    if ending == signal.SIGINT:
        assert (process.returncode, "holds 1 trial" in said) == (130, True)
    done = evaluate(fake, *DIRECT)
    assert [(trial.task, trial.passed) for trial in trials(done)] == [("t0", True), ("t1", True)]
    assert len(fake.requests) == 3


def test_the_cost_cap_is_for_the_whole_eval(evaluate, serve, monkeypatch):
    fake = serve("42", "42", provider="anthropic")
    fake.stand_in(monkeypatch)
    for _ in range(2):
        done = evaluate(fake, *DIRECT, "--max-cost", 1e-9)
        assert (done.status, len(fake.requests), len(trials(done))) == (1, 1, 1)
        assert "a higher --max-cost" in done.err
    done = evaluate(fake, *DIRECT, "--max-cost", 5)
    assert (done.status, len(fake.requests), len(trials(done))) == (0, 2, 2)


def test_a_cost_cap_needs_a_price(evaluate, serve):
    done = evaluate(serve("42"), *DIRECT, "--max-cost", 5)
    assert (done.status, "is unknown" in done.json["error"]) == (2, True)


@pytest.mark.parametrize(
    "change",
    [
        "suite.jsonl",
        "till.py",
        DRAWER,
        "--max-steps=3",
        "--instructions=Hurry.",
        "--model-setting=top_p=0.5",
        None,
    ],
)
def test_only_the_same_eval_resumes(evaluate, serve, change):
    fake = serve("42", HttpError(401), "42", "42")
    flags = [*DIRECT, "--tools", "till.py", "--out", "r.jsonl"]
    assert evaluate(fake, *flags).status == 1
    if change and change.startswith("--"):
        flags.append(change)
    elif change:
        Path(change).write_text(Path(change).read_text() + "\n")
    done = evaluate(fake, *flags)
    expected = ("r-2.jsonl", 4) if change else ("r.jsonl", 3)
    assert (Path(done.json["result"]).name, len(fake.requests)) == expected


@pytest.mark.parametrize(("text", "requests"), [("old", 3), ("new", 4)])
def test_a_change_in_the_workspace_begins_a_new_eval(evaluate, serve, text, requests):
    Path("data").mkdir()
    Path("data/n.txt").write_text("old")
    fake = serve("42", HttpError(401), "42", "42")
    flags = [*DIRECT, "--workspace", "data", "--out", "data/r.jsonl"]
    assert evaluate(fake, *flags).status == 1
    Path("data/n.txt").write_text(text)
    assert (evaluate(fake, *flags).status, len(fake.requests)) == (0, requests)


def test_a_finished_eval_is_kept_and_can_be_compared(evaluate, serve):
    write_suite(8)
    fake = serve(*["42"] * 16, *["7"] * 16)
    first = evaluate(fake, *DIRECT)
    stored = Path(first.json["result"])
    kept = stored.read_bytes()
    Path("saved.json").write_text(first.out, encoding="utf-16")
    assert evaluate(fake, *DIRECT, "--compare", stored).status == 0
    assert evaluate(fake, *DIRECT, "--compare", "saved.json", "--csv", "r.csv").status == 1
    assert Path("r.csv").read_text().count("newly_failed") == 8
    assert evaluate(fake, *DIRECT, "--compare", "saved.json", "--allowed-drop", "1").status == 0
    assert (stored.read_bytes(), len(fake.requests)) == (kept, 32)


def test_a_wrong_key_stops_at_once(evaluate, serve, monkeypatch):
    fake = serve(provider="anthropic")
    monkeypatch.setenv("ENACTOR_MODEL_API_KEY", "wrong")
    done = evaluate(fake, "--out", "results")
    assert (done.status, len(fake.requests)) == (1, 1)
    assert "ENACTOR_MODEL_API_KEY" in done.json["error"]
    assert not list(Path("results").iterdir())


def test_an_unreachable_server_stops_at_once(enactor, monkeypatch):
    monkeypatch.setattr("enactor.models._adapter.failures._FIRST_DELAY", 0)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        done = enactor("eval", "suite.jsonl", "--model", "openai:x", "--base-url", url)
    assert (done.status, done.err.count("cannot reach"), done.out) == (1, 1, "")


def test_an_outage_is_not_held_against_the_model(evaluate, serve):
    write_suite(9)
    done = evaluate(serve("42", *[HttpError(400, "Down")] * 5), *DIRECT)
    assert (done.status, len(trials(done))) == (1, 1)
    assert "5 tasks in a row failed" in done.err


def test_the_builtin_suite_follows_its_seed(evaluate, serve):
    task = builtin_suite(3).tasks[0]
    fake = serve(str(task.expect))
    done = evaluate(fake, *DIRECT, "--seed", 3, "--only", task.id, suite="builtin")
    assert trials(done)[0].passed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--modes", "direct,cod"], "no mode 'cod'"),
        (["--modes", ","], "no mode"),
        (["--only", "t0,x*"], "'x*' matches no task"),
        (["--max-cost", "nan"], "positive number"),
        (["--temperature", "-1"], "from 0 to 2"),
        (["--seed", "1"], "builtin"),
        (["--csv", "suite.jsonl"], "would overwrite"),
        (["--html", "absent/r.html"], "folder that exists"),
        (["--compare", "suite.jsonl"], "Cannot read the result"),
        (["--allowed-drop", "5"], "from 0 to 1"),
        (["--allowed-drop", "0.1"], "needs --compare"),
        (["--out", "tools.py/r.jsonl"], "Cannot write the result"),
        (["--tools", DRAWER], "has no tools"),
    ],
)
def test_bad_flags_cost_nothing(evaluate, serve, flags, cause):
    fake = serve()
    done = evaluate(fake, *DIRECT, *flags)
    assert (done.status, fake.requests) == (2, [])
    assert cause in done.json["error"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "lists no tasks"),
        ("1 / 0", "checks.py, line 1"),
        ("tasks = ['Go.']", "task 1: It must be a Task"),
        ("tasks = [dict(id='a', task='Go.', expected=1)]", "'expected'"),
        ("tasks = [dict(id='a', task='Go.', expect=1)] * 2", "the id 'a'"),
    ],
)
def test_a_bad_python_suite(evaluate, serve, source, cause):
    Path("checks.py").write_text(source)
    done = evaluate(serve(), suite="checks.py")
    assert (done.status, cause in done.json["error"]) == (2, True)
