import pytest

from tests.agent.kit import run_script


@pytest.mark.parametrize(
    "lack",
    ["del os.closerange", "libc.syscall = lambda *_: os.close(-1)"],
    ids=["in one call", "where the call is refused"],
)
def test_only_the_kept_stay_open(lack):
    script = f"""
        import os
        from enactor.guest.confine import libc
        from enactor.guest.confine.libc import close_all_but
        {lack}
        for fd in (3, 4, 5, 6, 900):
            os.dup2(1, fd)
        close_all_but(5)
        print([fd for fd in range(1000) if os.path.exists(f"/proc/self/fd/{{fd}}")])
    """
    assert run_script(script) == "[0, 1, 2, 5]"
