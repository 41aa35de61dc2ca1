"""A setting that the server does not honour everywhere is pointed out when it starts."""

from tests.support.server import serving

CONFIG = """
skills = "skills"
[budget]
tokens = 1000
[tools.lookup]
sensitive = ["email"]
"""


def test_each_is_named(tmp_path):
    (tmp_path / "enactor.toml").write_text(CONFIG)
    with serving(tmp_path) as server:
        said = " ".join("".join(server.log).split())
    assert "`skills` is not used" in said
    assert "do not cap /v1/messages" in said
    assert "[tools] has no effect" in said
