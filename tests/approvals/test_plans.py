"""Plans and standing approvals, in the real sandbox. Model turns are scripted."""

import pytest

from enactor import Agent, Budget, File, Limits, Policy, Session, UsageError, tool
from enactor.agent import load_trace
from enactor.journal import reading
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.session import Decisions, decide_only
from tests.approvals.shop import LOOP, Shop

PRICED = """\
for n in (1, 2, 3):
    refund(n, price(n))
    email(f"c{n}@example.com", f"Order {n}")
"""
CAUGHT = """\
for order in late_orders():
    try:
        done = refund(order["id"], order["cents"])
    except ToolError as error:
        print(error)
        continue
    email(order["email"], done["id"])
email("boss@example.com", "Done.")
"""


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def session(shop):
    with Session(shop.tools) as session:
        yield session


def agent_for(shop, code, **options):
    def turn(request):
        is_first = len(request.messages) == 1
        return Reply(calls=[ToolCall.of("run_python", code=code)]) if is_first else "Done."

    return Agent(ScriptedModel([turn, turn]), shop.tools, mode="code", **options)


def one_by_one(code, count=3):
    shop, decisions = Shop(count), 0
    with Session(shop.tools) as session:
        result = session.run(code)
        while result.status == "paused":
            result, decisions = session.resume(result.pending), decisions + 1
    return shop, decisions


@pytest.mark.parametrize("backend", ["native", "monty"])
def test_forty_refunds_and_forty_emails_take_one_decision(backend):
    shop = Shop(40)
    with Session(shop.tools, backend=backend) as session:
        paused = session.run(LOOP)
        plan = paused.plan
        assert shop.effects == []
        assert plan.complete
        assert plan.calls[0] == paused.pending[0]
        assert [call.status for call in plan.calls] == ["pending"] + ["planned"] * 79
        assert plan.summary == ["refund x 40, in all: cents 82,000", "email x 40"]
        text = f"Refund <result of refund {plan.calls[2].id}['id']> is on its way."
        assert plan.calls[3].arguments == {"to": "c2@example.com", "text": text}
        done = session.resume([plan.id], by="Ada")
    assert (done.status, done.plan) == ("ok", None)
    assert set(shop.approvers) == {"Ada"}
    singly, decisions = one_by_one(LOOP, 40)
    assert (shop.effects, decisions) == (singly.effects, 80)


def test_single_approvals_keep_the_plan_and_rehearse_once():
    shop, _ = one_by_one(PRICED)
    assert shop.reads == 3 + 2


def test_a_plan_is_approved_in_another_process(shop):
    with agent_for(shop, LOOP) as first:
        paused = first.run("Refund.")
    with agent_for(shop, LOOP) as second:
        assert second.get(paused).plan == paused.plan
        done = second.resume(paused, [paused.plan.id])
    assert (done.status, done.plan) == ("done", None)
    assert shop.effects == one_by_one(LOOP)[0].effects


def test_the_workspace_is_untouched_until_the_plan_is_approved(shop, tmp_path):
    (folder := tmp_path / "work").mkdir()
    code = LOOP + "    open('log.txt', 'a').write(done['id'])\n"
    with Session(shop.tools, workspace=folder) as session:
        plan = session.run(code).plan
        assert (len(plan.calls), [*folder.iterdir()]) == (6, [])
        session.resume([plan])
    assert (folder / "log.txt").read_text() == "R1R2R3"


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio\nasync def one(o):\n    r = await refund(o['id'], o['cents'])\n"
        "    await email(o['email'], r['id'])\nawait asyncio.gather(*map(one, late_orders()))",
        "import asyncio\nrefund(1, 1)\nawait asyncio.gather(refund(2, 2), email('a', 'b'))",
        "from concurrent.futures import ThreadPoolExecutor\ndef one(o):\n"
        "    email(o['email'], refund(o['id'], o['cents'])['id'])\n"
        "with ThreadPoolExecutor(2) as pool:\n    list(pool.map(one, late_orders()))",
        "import uuid, random, secrets\nfor n in range(3):\n"
        "    email(str(uuid.uuid4()), secrets.token_hex(4) + str(random.random()))",
        "import time\nfor n in range(3):\n    refund(n, 1)\n    time.sleep(0.01)",
        "r = refund(1, 1)\nemail('a', state_of(r['id']))",
        "r = refund(1, 1)\nemail('a', f'It gave {r}.')\nuntyped(r)",
        "r = untyped('x')\nemail('a', r['ref']['code'])",
        "r = untyped('x')\nuntyped(r)\nemail('a', f'Got {r}')",
        "ids = [refund(n, n)['id'] for n in (1, 2, 3)]\nemail('a', ', '.join(ids))\nuntyped(ids)",
        "for n in range(3):\n    email('same', 'same')",
    ],
)
def test_one_decision_covers_it(session, shop, code):
    plan = session.run(code).plan
    assert (plan.complete, plan.reason, shop.effects) == (True, None, [])
    assert session.resume([plan.id]).status == "ok"
    assert len([each for each in shop.effects if each[0] != "state_of"]) == len(plan.calls)
    assert "zq" not in str(shop.effects)


def test_what_was_drawn_for_the_plan_is_drawn_after_a_restart(shop):
    code = "import uuid\nfor n in range(3):\n    email('a', str(uuid.uuid4()))"
    with agent_for(shop, code) as first:
        plan = (paused := first.run("Mail.")).plan
    with agent_for(shop, code) as second:
        assert second.resume(paused, [plan.id]).status == "done"
    assert [text for *_, text in shop.effects] == [call.arguments["text"] for call in plan.calls]


@pytest.mark.parametrize(
    "rest",
    [
        "if r['ok']:\n    email('a', 'b')",
        "if not r['ok']:\n    email('a', 'b')",
        "if r['status'] == 'paid':\n    email('a', 'b')",
        "state = r['status']\nif state in ('paid', 'sent'):\n    email('a', 'b')",
        "email('a', r['id'].upper())",
        "email('a', str(len(r['id'])))",
        "import time\nemail('a', str(time.time()))",
        "raise ValueError(email)",
    ],
)
def test_a_plan_ends_where_the_rest_cannot_be_foreseen(session, rest):
    plan = session.run(f"email('x', 'y')\nr = refund(1, 1)\n{rest}").plan
    assert [call.tool for call in plan.calls] == ["email", "refund"]
    assert not plan.complete
    assert plan.reason


def test_a_loop_that_waits_for_its_own_effects_is_not_unrolled(session):
    plan = session.run("while price(1):\n    refund(1, 1)").plan
    assert (len(plan.calls), plan.complete) == (1, False)


def test_a_rehearsal_that_fails_leaves_the_pause_with_its_pending_calls(shop):
    with Session(shop.tools, limits=Limits(seconds=0.5)) as session:
        paused = session.run("refund(1, 1)\nrefund(2, 2)\nwhile True: pass")
        assert (paused.plan.calls, paused.plan.complete) == (paused.pending, False)
        assert "0.5 seconds" in paused.plan.reason
        assert session.resume([paused.plan.id]).pending[0].arguments["order_id"] == 2


def test_changed_data_asks_again_and_says_what_changed(session, shop):
    first = session.run(PRICED).plan
    shop.orders[1]["cents"] = 999
    second = session.resume([first.id]).plan
    assert [each[0] for each in shop.effects] == ["refund", "email"]
    assert second.id != first.id
    assert second.changed == "refund has cents = 999, where the plan had 200."
    with pytest.raises(UsageError, match=f"now {second.id}"):
        session.resume([first.id])
    assert session.resume([second.id]).status == "ok"
    assert shop.effects[2] == ("refund", 2, 999)


@pytest.mark.parametrize("is_changed", [True, False])
def test_a_call_does_not_run_on_its_grant_if_the_one_before_it_did_not(session, shop, is_changed):
    code = """\
for n in (1, 2, 3):
    if price(n):
        try:
            refund(n, 1)
        except ToolError:
            pass
    email(f"c{n}", "Refunded.")
"""
    plan = session.run(code).plan
    if is_changed:
        shop.orders[1]["cents"] = 0
    else:
        shop.failing.add(2)
    again = session.resume([plan.id])
    assert again.pending[0].arguments["to"] == "c2"
    assert "it was to follow refund" in again.plan.changed


def test_all_but_some(session, shop):
    plan = session.run(CAUGHT).plan
    done = session.resume([plan.id], deny={plan.calls[2].id: "Paid already."}, by="Ada")
    assert done.stdout == "refund was denied by Ada: Paid already.\n"
    assert [each[1] for each in shop.effects] == [
        *(1, "c1@example.com", 3, "c3@example.com", "boss@example.com")
    ]


def test_a_denial_outlasts_its_plan(session, shop):
    plan = session.run(PRICED).plan
    shop.orders[1]["cents"] = 999
    again = session.resume([plan.id], deny=[plan.calls[4]]).plan
    assert "denied" in session.resume([again.id]).error
    assert ("refund", 3, 300) not in shop.effects


def test_so_does_that_of_a_call_which_uses_a_result(session, shop):
    plan = session.run("for n in (1, 2, 3):\n    email('a', refund(n, price(n))['id'])").plan
    shop.orders[1]["cents"] = 999
    again = session.resume([plan.id], deny=[plan.calls[5]]).plan
    assert "denied" in session.resume([again.id]).error
    assert shop.effects[-1] == ("refund", 3, 300)


def test_a_file_that_a_rehearsed_read_fetches_is_no_edit_of_the_users(shop, tmp_path):
    (folder := tmp_path / "work").mkdir()

    @tool(effect="read")
    def fetch() -> None:
        (folder / "rates.txt").write_text("7")

    with Session([*shop.tools, fetch], workspace=folder) as session:
        paused = session.run("refund(1, 1)\nfetch()\nopen('rates.txt').read()")
        assert session.resume([paused.plan.id]).value == "7"


def test_so_does_one_that_the_next_plan_does_not_reach(session, shop):
    code = """\
for n in (1, 2, 3):
    try:
        refund(n, 1)
    except ToolError:
        email("a", untyped(n)["ref"]["code"].lower())
"""
    plan = session.run(code).plan
    result = session.resume([plan.id], deny=[plan.calls[0], plan.calls[2]])
    while result.plan:
        result = session.resume([result.plan.id])
    assert [each for each in shop.effects if each[0] == "refund"] == [("refund", 2, 1)]


def test_and_one_that_is_two_results_deep(session, shop):
    code = "email('a', 'b')\nrefund(1, price(1))\nuntyped(untyped(untyped('x')))"
    plan = session.run(code).plan
    shop.orders[0]["cents"] = 999
    again = session.resume([plan.id], deny=[plan.calls[-1]]).plan
    assert "untyped was denied" in session.resume([again.id]).error


def test_a_standing_approval_does_not_cover_the_retry_of_a_denied_call(session, shop):
    plan = session.run("email('a', 'b')\ntry: refund(1, 1)\nexcept ToolError: refund(1, 1)").plan
    again = session.resume([plan.id], deny=[plan.calls[1]], allow={"refund": 5})
    assert (again.status, len(shop.effects)) == ("paused", 1)
    assert (session.resume(allow={"refund": 5}).status, len(shop.effects)) == ("paused", 1)


def test_calls_through_one_helper_keep_their_order(session, shop):
    code = "def do(n):\n    try: refund(n, n)\n    except ToolError: pass\ndo(1)\ndo(2)"
    plan = session.run(code).plan
    shop.failing.add(1)
    assert (session.resume([plan.id]).status, shop.effects) == ("paused", [])


def test_denying_the_plan_runs_nothing(session, shop):
    plan = session.run(CAUGHT).plan
    assert session.resume(deny=[plan.id]).status == "error"
    assert shop.effects == []


def test_approved_calls_that_a_denial_cuts_off_are_told_of(session, shop):
    plan = session.run("for n in (1, 2, 3, 4):\n    refund(n, n)").plan
    result = session.resume([plan.id], deny=[plan.calls[1]])
    assert shop.effects == [("refund", 1, 1)]
    assert "stopped before 2 of its approved calls" in str(result)
    with reading(None) as journal:
        assert "stopped before 2 of" in journal.run(session.id).warnings


def test_grants_end_with_their_action(session, shop):
    shop.failing.add(2)
    assert session.resume([session.run(PRICED).plan.id]).status == "error"
    assert session.run("refund(3, 300)").status == "paused"


def test_a_grant_binds_a_file(tmp_path):
    (folder := tmp_path / "work").mkdir()
    sent, texts = [], ["first"]

    @tool(effect="write")
    def send(file: File) -> None:
        sent.append(file.data)

    @tool(effect="read")
    def text() -> str:
        return texts[-1]

    code = """\
for name in "abc":
    open(name, "w").write(text() if name == "c" else name)
    send(name)
"""
    with Session([send, text], workspace=folder) as session:
        plan = session.run(code).plan
        texts.append("second")
        assert "its file has changed" in session.resume([plan.id]).plan.changed
    assert sent == [b"a", b"b"]


def test_a_rehearsal_makes_only_reads_and_spends_no_budget(shop, journal_path):
    options = {"policy": Policy(allow=["email"]), "budget": Budget(calls={"price": 3})}
    with Session(shop.tools, **options) as session:
        plan = session.run(PRICED).plan
        assert (plan.summary, shop.effects) == (["refund x 3, in all: cents 600"], [])
        assert session.resume([plan.id]).status == "ok"
    with reading(str(journal_path)) as journal:
        [action] = load_trace(journal, session.id).steps[0].results
    assert [read.arguments for read in action.rehearsed] == [{"order_id": 2}, {"order_id": 3}]


def test_private_values_are_shown_to_the_approver_and_never_to_the_model():
    @tool(effect="read", sensitive=["email"])
    def person(n: int) -> dict:
        return {"email": f"secret{n}@example.com"}

    @tool(effect="write", reveals=["to"])
    def mail(to: str) -> None: ...

    with Session([person, mail]) as session:
        paused = session.run("for n in (1, 2):\n    mail(person(n)['email'])")
        assert paused.plan.calls[1].arguments == {"to": "secret2@example.com"}
        assert "secret" not in str(paused)
        assert session.resume([paused.plan.id]).status == "ok"


def test_totals_keep_currencies_apart_and_leave_out_ids():
    @tool(effect="write")
    def pay(accountId: int, amount: float, currency: str) -> None: ...

    with Session([pay]) as session:
        plan = session.run("[pay(7, a, c) for a, c in [(.1, 'EUR'), (.2, 'EUR'), (5, 'USD')]]").plan
    assert plan.summary == ['pay x 3, in all: amount ("EUR") 0.3; amount ("USD") 5.0']


def test_a_typed_call_is_its_own_plan(session):
    paused = session.call("email", {"to": "a", "text": "b"})
    assert (paused.plan.calls, paused.plan.complete) == (paused.pending, True)
    assert session.resume([paused.plan.id]).status == "ok"


def test_a_standing_approval_is_bounded_and_outlasts_its_action(session, shop):
    session.run("refund(1, 1)")
    assert session.resume(allow={"refund": 3}, by="Ada").status == "ok"
    paused = session.run("for n in range(2, 9): refund(n, 1)")
    assert paused.pending[0].arguments["order_id"] == 4
    assert shop.approvers == ["Ada"] * 3


def test_a_standing_approval_survives_a_restart_and_yields_to_a_later_deny(shop):
    with agent_for(shop, CAUGHT) as first:
        run = first.resume(first.run("Refund."), allow={"refund": 2})
    with agent_for(shop, CAUGHT) as second:
        run = second.resume(run, run.pending)
    assert [each[0] for each in shop.effects] == ["refund", "email", "refund"]
    with agent_for(shop, CAUGHT, policy=Policy(deny=["refund"])) as third:
        third.resume(run, [run.plan.id], allow={"refund": 9})
    assert [each[0] for each in shop.effects].count("refund") == 2


@pytest.mark.parametrize(
    ("allow", "cause"),
    [
        ({"refnud": 1}, "Did you mean 'refund'"),
        ({"refund": -1}, "how many calls"),
        ({"refund": True}, "how many calls"),
        (["refund"], "how many calls"),
    ],
)
def test_a_bad_standing_approval_decides_nothing(session, shop, allow, cause):
    paused = session.run(LOOP)
    with pytest.raises(UsageError, match=cause):
        session.resume(paused.pending, allow=allow)
    assert shop.effects == []
    assert session.resume([paused.plan.id]).status == "ok"


EACH = "for n in (1, 2, 3):\n    try: refund(n, 100)\n    except ToolError: pass"


def test_a_denied_row_stays_denied_though_the_policy_has_come_to_allow_it(shop):
    with agent_for(shop, EACH) as agent:
        run = agent.run("Go.")
    with agent_for(shop, EACH, policy=Policy(allow=["refund"])) as agent:
        done = agent.resume(run, approve=[run.plan.id], deny=[run.plan.calls[1].id], by="Ada")
    assert [call.status for call in done.steps[0].calls] == ["ok", "denied", "ok"]
    assert len(shop.effects) == 2


@pytest.mark.parametrize("approved_rows", [None, [0], [2]])
def test_denying_a_plan_withdraws_the_approvals_that_were_given_elsewhere(shop, approved_rows):
    with agent_for(shop, EACH) as agent:
        run = agent.run("Go.")
        plan = run.plan
        earlier = [plan.calls[row].id for row in approved_rows] if approved_rows else [plan.id]
        with reading(None) as journal:
            decide_only(journal, run.id, Decisions(earlier, by="Bea"))
        done = agent.resume(run, approve=[plan.calls[1].id], deny=[plan.id])
    assert [call.status for call in done.steps[0].calls] == ["denied", "ok", "denied"]
    assert len(shop.effects) == 1
