"""The tunnel, the relay and the screening of reports, with the test as the container."""

import contextlib
import select
import socket
import struct
import sys

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from enactor.guest.wire import control
from enactor.guest.wire.connections import MAX_CONNECTIONS, Connections
from enactor.guest.wire.tunnel import MAX_DATA, MAX_HELD, WINDOW, Packet, Stream, Tunnel
from enactor.guest.wire.values import Malformed, encode
from enactor.sandbox._container.engine import Engine
from enactor.sandbox._container.relay import ContainerProcess, ReportFilter
from enactor.sandbox._supervised.pipes import Pipes

PACKETS = st.builds(
    Packet, st.sampled_from(Stream), st.binary(max_size=300), st.integers(0, 2**32 - 1)
)
FULL = Packet(Stream.STDOUT, bytes(MAX_DATA))


def take(tunnel):
    data = bytes(tunnel.outbox)
    tunnel.outbox.clear()
    return data


@seed(1)
@given(st.lists(PACKETS, max_size=30), st.integers(1, 200))
def test_packets_arrive_whole_however_the_bytes_are_cut(packets, step):
    near, far = Tunnel(), Tunnel()
    for packet in packets:
        near.send(packet)
    data = take(near)
    pieces = (data[start : start + step] for start in range(0, len(data), step))
    assert [packet for piece in pieces for packet in far.feed(piece)] == packets


@seed(2)
@given(st.lists(st.binary(max_size=12) | st.just(struct.pack("<IBI", 3, 4, 0))))
def test_garbage_gives_packets_or_malformed(pieces):
    tunnel = Tunnel()
    with contextlib.suppress(Malformed):
        packets = [packet for piece in pieces for packet in tunnel.feed(piece)]
        assert sum(len(packet.data) + 9 for packet in packets) <= sum(map(len, pieces))


def test_the_window_closes_until_packets_are_released():
    near, far, held = Tunnel(), Tunnel(), []
    while near.has_room:
        near.send(FULL)
        held += far.feed(take(near))
    assert len(held) == WINDOW // MAX_DATA
    for packet in held:
        far.release(packet)
    near.feed(take(far))
    assert near.has_room


@pytest.mark.parametrize("header", [(MAX_DATA + 1, 4, 0), (0, max(Stream) + 1, 0), (0, 0, 1)])
def test_a_bad_header_is_refused_before_its_data(header):
    with pytest.raises(Malformed):
        Tunnel().feed(struct.pack("<IBI", *header))


def test_empty_packets_cannot_pile_up():
    with pytest.raises(Malformed, match="window"):
        Tunnel().feed(struct.pack("<IBI", 0, 4, 0) * (MAX_HELD // 100))


def test_connections_are_bounded_in_number_and_in_data():
    with contextlib.ExitStack() as cleanup:
        connections = Connections(lambda *_: None, MAX_DATA)
        cleanup.callback(connections.drop_all)
        with pytest.raises(Malformed):  # without egress
            connections.receive(0, b"o")
        connections.arrive = cleanup.enter_context
        for number in range(MAX_CONNECTIONS):
            connections.receive(number, b"o")
        with pytest.raises(Malformed):
            connections.receive(MAX_CONNECTIONS, b"o")
        with pytest.raises(Malformed, match="more data"):
            [connections.receive(0, b"d" * MAX_DATA) for _ in range(1000)]


def test_the_outbox_cannot_grow_for_ever():
    tunnel = Tunnel()
    for _ in range(MAX_HELD // MAX_DATA):
        tunnel.send(FULL)
    with pytest.raises(Malformed, match="does not read"):
        tunnel.send(FULL)


@pytest.mark.parametrize(
    "report",
    [
        [],
        {"kind": "gone"},
        {"kind": "stopped", "exceeded": "__class__"},
        {"kind": "restored", "after": -1, "exit_status": None},
        {"kind": "restored", "after": 1, "exit_status": -999},
        {"kind": "activity", "busy": False, "frozen": False},  # nobody asked
    ],
)
def test_a_false_report_is_refused(report):
    reports = ReportFilter()
    reports.expect_answer_to("restore")
    with pytest.raises(Malformed):
        reports.admit(encode(report))


def test_a_stop_is_heard_once_for_each_rollback_and_only_its_known_fields():
    reports, stopped = ReportFilter(), {"kind": "stopped", "exceeded": None}
    assert reports.admit(encode({**stopped, "after": "x"})) == stopped
    assert reports.admit(encode(stopped)) is None
    reports.expect_answer_to("restore")
    reports.admit(encode({"kind": "restored", "after": 0, "exit_status": 1}))
    assert reports.admit(encode(stopped)) == stopped


@pytest.fixture
def fake_container(tmp_path):
    """Starts a process that says the given bytes, and then deals with its input as told."""
    engine = tmp_path / "engine"
    engine.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    engine.chmod(0o755)
    pipes = Pipes()

    def start(said, then="sys.stdin.buffer.read()"):
        (tmp_path / "said").write_bytes(said)
        code = f"import os, sys; os.write(1, open(sys.argv[1], 'rb').read()); {then}"
        command = [sys.executable, "-c", code, str(tmp_path / "said")]
        return pipes, ContainerProcess(Engine(str(engine), True), "ours", command, b"", pipes)

    yield start
    pipes.close()


def test_a_container_that_sends_garbage_is_removed_by_its_name(fake_container, tmp_path):
    pipes, process = fake_container(b"\xff" * 20, then="__import__('signal').pause()")
    assert pipes.receive() == {"kind": "gone"}
    assert "broke the protocol" in process.stderr_tail
    assert (tmp_path / "asked").read_text() == "rm --force ours\n"


def test_output_is_delivered_before_the_channel_bytes_behind_it(fake_container):
    far = Tunnel()
    for packet in (FULL, FULL, FULL, Packet(Stream.CHANNEL, b"done")):
        far.send(packet)
    pipes, _ = fake_container(take(far))
    printed = b""
    while pipes.channel not in select.select([pipes.channel, pipes.outputs[0]], [], [])[0]:
        printed += pipes.outputs[0].read(1000)
    assert len(printed + (pipes.outputs[0].read() or b"")) == 3 * MAX_DATA


def test_bytes_of_an_old_channel_never_reach_the_new_one(fake_container):
    far = Tunnel()
    far.send(Packet(Stream.CHANNEL, b"old", epoch=0))
    far.send(Packet(Stream.CHANNEL, b"new", epoch=1))
    after_the_order = f"os.read(0, 99); os.write(1, {take(far)!r}); sys.stdin.buffer.read()"
    pipes, _ = fake_container(b"", then=after_the_order)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        control.send(pipes.control, "restore", [theirs.fileno()])
        assert ours.recv(99) == b"new"
