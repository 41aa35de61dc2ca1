from enactor.session import SessionPool


def filled(*sessions, **rules):
    pool = SessionPool(**rules)
    for session in sessions:
        pool.add(session, session)
    return pool


def test_the_least_recently_used_go_first():
    pool = filled("a", "b", "c", most_idle=1)
    pool.touch("a")
    assert list(pool.take_surplus()) == ["b", "c"]
    assert list(pool) == ["a"]


def test_one_that_is_worth_more_stays_longer():
    pool = filled("paused", "done", most_idle=1, worth=lambda session: session == "paused")
    assert list(pool.take_surplus()) == ["done"]


def test_only_idle_sessions_make_room():
    pool = filled("busy", "idle", most_idle=0, is_busy=lambda session: session == "busy")
    with pool.use("used", lambda: "used"):
        assert list(pool.take_surplus()) == ["idle"]
        assert pool.is_in_use("used")
    assert list(pool.take_surplus()) == ["used"]


def test_a_session_expires_only_after_its_idle_time():
    assert list(filled("a", idle_seconds=3600).take_surplus()) == []
    assert list(filled("a", idle_seconds=0).take_surplus()) == ["a"]


def test_a_session_passes_to_one_successor():
    pool = filled("first")
    with pool.use("second", lambda: "new", after="first") as session:
        assert session == "first"
    with pool.use("fork", lambda: "new", after="first") as session:
        assert session == "new"
