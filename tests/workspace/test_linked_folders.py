"""What a guarded name leads to is guarded as if it stood there, with its own links."""

import pytest

from enactor.guest.wire.protection import Protection
from tests.support import workspaces
from tests.support.workspaces import BOTH_TIERS
from tests.workspace.test_protection import allowed, fill

server, folder, work = workspaces.server, workspaces.folder, workspaces.work


def link(folder, links):
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)


def surveyed(folder, *expose):
    (rules := Protection(str(folder), expose)).survey()
    return rules


@BOTH_TIERS
def test_links_in_a_linked_folder_are_followed(work, folder):
    fill(folder, dict.fromkeys(["plain", "check.sh", "free"], "text"))
    link(folder, {".aws": "conf", "conf/credentials": "../plain"})
    link(folder, {".git/hooks": "../ci", "ci/pre-commit": "../check.sh"})
    open_to_code = ["open('check.sh')", "write('free')"]
    assert allowed(work(), "open('plain')", "write('check.sh')", *open_to_code) == open_to_code


def test_they_are_followed_at_any_depth_and_round_any_loop(folder):
    link(folder, {".aws": "A", "A/deep/er": "../../b", "b/back": "../A", "b/key": "../plain"})
    link(folder, {"b/top": "..", "c/.env": ".env"})
    rules = surveyed(folder)
    assert [rules.hides(path) for path in ("plain", "free", "c/free")] == [True, False, False]


def test_a_hooks_folder_that_a_config_names_counts(folder):
    fill(folder, {".git/config": "[core]\nhooksPath = ci"})
    link(folder, {"ci/pre-commit": "../check.sh"})
    rules = surveyed(folder)
    assert (rules.protects("check.sh"), rules.hides("check.sh")) == (True, False)


@pytest.mark.parametrize("names", [(".aws", ".vscode"), (".ssh", ".claude")])
def test_a_folder_that_is_both_protected_and_hidden_hides(folder, names):
    link(folder, {names[0]: "conf", f"a/{names[1]}": "../conf", "conf/key": "../plain"})
    link(folder, {names[1]: "more", f"a/{names[0]}": "../more", "more/key": "../other"})
    assert all(map(surveyed(folder).hides, ("plain", "other")))


@pytest.mark.parametrize(("target", "file"), [("prod", "prod"), ("conf", "conf/key")])
def test_a_hard_link_to_what_a_name_leads_to_counts(folder, target, file):
    fill(folder, {file: "text"})
    link(folder, {".env": target})
    (twin := folder / "twin").hardlink_to(folder / file)
    assert surveyed(folder).refusal("twin", twin.stat())
    assert not surveyed(folder, target).refusal("twin", twin.stat())


def test_expose_opens_a_linked_folder_unless_it_holds_sign_ins(folder):
    link(folder, {".aws": "conf", "conf/key": "../plain"})
    link(folder, {".enactor-tokens": "tokens", "tokens/key": "../other"})
    assert not any(surveyed(folder, name).hides("plain") for name in (".aws", "conf", "plain"))
    assert surveyed(folder, "**").hides("other")
