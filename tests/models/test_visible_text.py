from hypothesis import given
from hypothesis import strategies as st

from enactor.models import Endpoint
from enactor.models._adapter.replies import VisibleText, visible_text

LOCAL = Endpoint("openai", "any", "compatible", "http://127.0.0.1/v1", "KEY", "")
PIECES = [
    "Hello. ",
    "1 < 2\n",
    "Use `<think>`. ",
    "<think>secret\n```python\nsecret\n```\n</think>",
    "\n```python\ns = 'a <think>b</think>'\n```\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), st.integers(1, 12))
def test_a_stream_shows_the_whole_text_and_never_a_thought(content, size):
    whole, visible, shown = visible_text(content, LOCAL), VisibleText(LOCAL), ""
    for start in range(0, len(content), size):
        shown = visible.after(content[start : start + size])
        assert whole.startswith(shown)
    assert shown == whole
    assert "secret" not in whole
