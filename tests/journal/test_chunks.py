"""What is stored in pieces comes back whole, goes with its last user, and shows its damage."""

import random

import pytest

from enactor import JournalError
from enactor.guest.wire.values import encode
from enactor.journal import (
    ActionRecord,
    CallRecord,
    Contents,
    RunLog,
    SaveRecord,
    _large_values,
    open_journal,
    prune,
    read_contents,
)
from enactor.journal._chunks import cut
from enactor.journal._contents import sweep_contents
from enactor.journal._records import ChunkRecord, ChunkUseRecord, ContentRecord

LARGE = random.Random(0).randbytes(700_000)


@pytest.fixture
def journal(any_journal):
    journal = open_journal()
    yield journal
    journal.release()


@pytest.fixture
def in_sqlite():
    """For damage that only SQLite's loose types and row ids can do."""
    journal = open_journal(":memory:")
    yield journal
    journal.release()


def kept(journal, data):
    sha256 = (contents := Contents(journal)).keep(data)
    contents.flush()
    return sha256


def stored(journal, kind):
    return sum(len(data) for (data,) in journal.select(kind, ["data"]))


def some_bytes(draw):
    size = draw.choice([0, 1, 300, 5000, 70_000, 300_000])
    text = "".join(f"{n},{draw.randrange(9)}\n" for n in range(size // 8)).encode()
    return draw.choice([draw.randbytes(size), bytes(size), b"ab" * (size // 2), text])


def edited(draw, data):
    start = draw.choice([0, len(data), draw.randint(0, len(data))])
    return data[:start] + some_bytes(draw) + data[start + draw.choice([0, 1, 9000, 200_000]) :]


def begin(journal):
    return RunLog.begin(journal, "session", {})


def a_call(log, result, number=1):
    request = encode(["read", [], {}])
    return CallRecord(
        log.run.id, 1, number, "c", "read", "code", 1, request, 0, "ok", result=result
    )


def prune_all(journal, contents_of=lambda journal, runs: ()):
    return prune(journal, float("inf"), contents_of, dry_run=False)


@pytest.mark.parametrize("seed", range(4))
def test_versions_come_back_whole_whichever_others_are_removed(journal, seed):
    draw, versions, data = random.Random(seed), {}, b""
    for _ in range(25):
        data = edited(draw, draw.choice([data, data, *versions.values()]))
        versions[kept(journal, data)] = data
        if draw.random() < 0.3:
            gone = draw.sample(sorted(versions), len(versions) // 2)
            versions = {name: each for name, each in versions.items() if name not in gone}
            with journal.transaction():
                sweep_contents(journal, versions, draw.choice([None, gone]))
            assert {name: read_contents(journal, name) for name in versions} == versions
    assert {name: read_contents(journal, name) for name in versions} == versions
    with journal.transaction():
        sweep_contents(journal, (), None)
    assert journal.total(ContentRecord) == 0


@pytest.mark.parametrize("size", [2**11, 2**16])
@pytest.mark.parametrize("is_text", [False, True])
def test_an_insertion_moves_only_the_cuts_near_it(size, is_text):
    data = "".join(f"{n},north,{n % 7}\n" for n in range(100_000)).encode() if is_text else LARGE
    before, after = ([bytes(p) for p in cut(each, size)] for each in (data, b"new" * 99 + data))
    assert b"".join(before) == data
    assert size / 2 < len(data) / len(before) < size * 2
    assert len(set(after) - set(before)) <= 3


def test_parts_that_are_pruned_before_the_flush_are_stored_again(journal):
    kept(journal, LARGE)
    sha256 = (contents := Contents(journal)).keep(LARGE + b"more")
    with journal.transaction():
        sweep_contents(journal, (), None)
    contents.flush()
    assert read_contents(journal, sha256) == LARGE + b"more"


def test_pruning_spares_what_a_live_run_has_yet_to_name_and_later_frees_it(journal):
    (old := begin(journal)).leave("done")
    (live := begin(journal)).flush()
    named, unnamed = kept(journal, LARGE), kept(journal, LARGE + b"more")
    prune_all(journal, lambda _, runs: [named] * (old.run.id in runs))
    assert [read_contents(journal, each) for each in (named, unnamed)] == [None, LARGE + b"more"]
    live.leave("done")
    prune_all(journal)
    assert journal.total(ContentRecord) == 0


def test_only_new_bytes_use_up_a_runs_room(journal):
    kept(journal, LARGE)
    room = (contents := Contents(journal)).room
    contents.keep(LARGE + b"more")
    assert 0 < room - contents.room < len(LARGE) / 3


@pytest.mark.parametrize("form", [0, 1, 2])
@pytest.mark.parametrize("damage", ["x'00'", "'text'", "substr(data, 1, length(data) - 1)", None])
def test_a_damaged_copy_is_named(in_sqlite, form, damage):
    journal = in_sqlite
    sha256 = kept(journal, LARGE + LARGE.hex().encode())
    one = "rowid = (SELECT min(rowid) FROM contents WHERE form = ?)"
    if damage is None and form == 2:  # a list that holds itself
        journal.query("UPDATE contents SET data = ? WHERE form = 2", bytes.fromhex(sha256))
    else:
        change = f"UPDATE contents SET data = {damage}" if damage else "DELETE FROM contents"
        journal.query(f"{change} WHERE {one}", form)
    with pytest.raises(JournalError, match=r"copy of a file is damaged.*Restore a copy"):
        read_contents(journal, sha256)


@pytest.mark.parametrize("value", [LARGE, LARGE * 8], ids=["large", "huge"])
def test_a_value_is_stored_once_and_goes_with_the_last_run_that_has_it(journal, value):
    first, second = begin(journal), begin(journal)
    first.save(a_call(first, encode(value)))
    first.leave("done")
    size = stored(journal, ChunkRecord)
    second.save(a_call(second, encode(value)))
    second.flush()
    assert prune_all(journal).runs == [first.run.id]
    assert stored(journal, ChunkRecord) == size > 0
    assert [call.result for call in journal.find(CallRecord)] == [encode(value)]
    second.leave("done")
    prune_all(journal)
    assert (journal.total(ChunkRecord), journal.total(ChunkUseRecord)) == (0, 0)


def test_chunks_that_are_pruned_just_before_the_commit_are_stored_again(journal, monkeypatch):
    first, second, transaction = begin(journal), begin(journal), journal.transaction
    first.save(a_call(first, encode(LARGE)))
    first.leave("done")

    def prune_first(**options):
        monkeypatch.setattr(journal, "transaction", transaction)
        assert prune_all(journal).runs == [first.run.id]
        return transaction(**options)

    monkeypatch.setattr(journal, "transaction", prune_first)
    second.save(a_call(second, encode(LARGE)))
    second.flush()
    assert [call.result for call in journal.find(CallRecord)] == [encode(LARGE)]


def test_a_replaced_save_leaves_nothing_and_its_reader_gets_the_new_one(journal, monkeypatch):
    log, read = begin(journal), _large_values._read

    def save(data):
        log.save(SaveRecord(log.run.id, 1, encode([]), data))
        log.flush()

    def replace_first(*arguments):
        monkeypatch.setattr(_large_values, "_read", read)
        save(LARGE[::-1])
        return read(*arguments)

    save(LARGE)
    monkeypatch.setattr(_large_values, "_read", replace_first)
    assert [each.data for each in journal.find(SaveRecord)] == [LARGE[::-1]]
    assert stored(journal, ChunkRecord) < 1.01 * len(LARGE)


def test_any_output_comes_back_as_it_was_printed(journal):
    log = begin(journal)
    texts = ["é\ud800\0" * 20_000, f"enactor-chunks {'0' * 32} 5 {'0' * 64}", "enactor-chunks "]
    for number, text in enumerate(texts):
        log.save(ActionRecord(log.run.id, number, None, None, "", 0, 0, 0, stdout=text))
    log.flush()
    assert [action.stdout for action in journal.find(ActionRecord)] == texts
    assert 0 < stored(journal, ChunkRecord) < 1000


def test_the_latest_results_are_whole_and_within_their_size(journal):
    log = begin(journal)
    for number, size in enumerate([10, 50_000, 200_000]):
        log.save(a_call(log, encode("x" * size), number))
    log.flush()
    found = [call.result for call in journal.latest_results("read", 5, 100_000)]
    assert found == [encode("x" * 50_000), encode("x" * 10)]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM chunks WHERE rowid = 1",
        "UPDATE chunks SET data = x'00' WHERE rowid = 1",
        "UPDATE chunks SET data = 'text' WHERE rowid = 1",
        "UPDATE chunks SET data = (SELECT data FROM chunks WHERE rowid = 2) WHERE rowid = 1",
        "UPDATE calls SET result = substr(result, 1, length(result) - 65)",
    ],
)
def test_a_damaged_value_names_its_run(in_sqlite, damage):
    journal = in_sqlite
    log = begin(journal)
    log.save(a_call(log, encode(LARGE)))
    log.flush()
    journal.query(damage)
    with pytest.raises(JournalError, match=rf"{log.run.id} is damaged, in calls\.result"):
        journal.find(CallRecord)
    assert [call.result for call in journal.find(CallRecord, checked=False)] == [b""]
