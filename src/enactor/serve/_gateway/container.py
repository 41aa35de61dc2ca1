"""A container: a session in the journal whose code calls the client's tools.

Its methods block, and one thread at a time may use it. Invariant: the state is saved before what
it announces, so after a crash the same request finds the work where it stopped.
"""

import contextlib
import time

from enactor._text import encodable
from enactor.agent import NOT_RUN_AFTER_ERROR
from enactor.gate import CallCounts
from enactor.guest.wire.values import encode
from enactor.journal import MessageRecord
from enactor.serve._gateway import blocks
from enactor.serve._gateway.blocks import CodeResult, Output, ToolUse
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.originals import Original, from_stored, to_stored
from enactor.serve._gateway.state import ContainerState, stored_state
from enactor.session import Driver, LiveSession, Result, State
from enactor.tools import to_text

CONTAINER, RUN = "container_", "run_"  # a container's id is its run's, with the other prefix


class LiveContainer:
    def __init__(self, live: LiveSession, state: ContainerState, catalogue: Catalogue) -> None:
        self.id = CONTAINER + live.id.removeprefix(RUN)
        self.state = state
        self.is_committed = False  # whoever changes the state clears it
        self.originals: dict[str, Original] = {}
        self._live, self._catalogue = live, catalogue

    @classmethod
    def begin(cls, state: ContainerState, catalogue: Catalogue, model: str) -> "LiveContainer":
        return cls(LiveSession.begin(catalogue.toolbox, model), state, catalogue)

    @classmethod
    def take_over(cls, run_id: str, catalogue: Catalogue) -> "LiveContainer":
        """Its variables are rebuilt by replay, once code needs them."""
        journal = catalogue.toolbox.journal
        with contextlib.ExitStack() as on_failure:
            on_failure.callback((live := LiveSession.reopen(catalogue.toolbox, run_id)).close)
            state = stored_state(journal, run_id)
            assert state
            container = cls(live, state, catalogue)
            for message in journal.find(MessageRecord, run=run_id):
                original = from_stored(message.body)
                container.originals[original.key] = original
            on_failure.pop_all()
        return container

    @property
    def is_paused(self) -> bool:
        return bool(self.state.waiting)

    @property
    def counts(self) -> CallCounts:
        return self._live.counts

    def use(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._live.use(catalogue.toolbox)

    def keep(self, original: Original) -> None:
        self.originals[original.key] = original
        body = to_stored(original)
        run, number = self._live.id, len(self.originals)
        self._live.log.save(MessageRecord(run, number, self.state.step, "reply", body, time.time()))

    def run(self, results: dict[str, tuple[str, bool]], idle_seconds: float) -> None:
        """Hand in `results`, and run the code that is due until it ends or waits for more."""
        state, live = self.state, self._live
        handed_in = {
            blocks.call_id(id): (text or "The tool failed.") if has_failed else encode(text)
            for id, (text, has_failed) in results.items()
        }
        state.expires = time.time() + idle_seconds
        with live.driven_by(Driver()):
            while state.to_run and not state.waiting:
                live.record("running", [state.as_record(live.id)])
                (id, code), place = state.to_run[0], (state.step, 0)
                result = (live.ended(place) or live.execute(code, place, handed_in)).result
                if result.status == "paused":
                    self._wait_for(result, {"type": self._catalogue.caller_type, "tool_id": id})
                else:
                    state.draft.blocks.append(CodeResult(id, _output(result)))
                    state.to_run, state.step = state.to_run[1:], state.step + 1
                    if result.status != "ok" and self._is_text_block(id):
                        self._skip_the_rest()
        if state.waiting:  # here, to save the commonest request a change of thread
            self.rest(idle_seconds)

    def drop_unfinished(self) -> None:
        """Give up the code of a request that failed and was not sent again."""
        self._live.cancel()
        self.state.to_run, self.state.step = [], self.state.step + 1

    def rest(self, idle_seconds: float) -> None:
        """Commit how it stands, before a client is told."""
        live, self.state.expires = self._live, time.time() + idle_seconds
        is_open = live.state is not State.IDLE
        live.record("paused" if is_open else "done", [self.state.as_record(live.id)])
        self.is_committed = True

    def interrupt(self) -> None:
        """From any thread, at a shutdown. The next server takes the code up again."""
        self._live.interrupt()

    def close(self) -> None:
        """It stays in the journal, to be taken over."""
        self._live.close()

    def _is_text_block(self, id: str) -> bool:
        return any(each.block_ids.get(id) == "" for each in self.originals.values())

    def _skip_the_rest(self) -> None:
        """Blocks of one reply are one program; separate calls are not."""
        skipped = Output("", NOT_RUN_AFTER_ERROR, 1)
        self.state.draft.blocks += [CodeResult(id, skipped) for id, _ in self.state.to_run]
        self.state.to_run = []

    def _wait_for(self, result: Result, caller: dict[str, str]) -> None:
        for call in result.pending:
            block = ToolUse(blocks.tool_use_id(call.id), call.tool, call.arguments, caller)
            self.state.draft.blocks.append(block)
            self.state.waiting[block.id] = block.name
        self.state.draft.stop_reason = "tool_use"


def _output(result: Result) -> Output:
    value = to_text(result.value) if result._final else result._shown
    stdout = _joined(result.stdout, value)
    stderr = _joined(result._note, result.stderr, result.error)
    return Output(stdout, stderr, 0 if result.status == "ok" else 1)


def _joined(*parts: str | None) -> str:
    *earlier, last = [part for part in parts if part] or [""]
    return encodable("".join(part.removesuffix("\n") + "\n" for part in earlier) + last)
