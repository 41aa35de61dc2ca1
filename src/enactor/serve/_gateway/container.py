"""A container: a session in the journal whose code calls the client's tools.

Its methods block, and one thread at a time may use it. Invariant: the state is saved before what
it announces, so after a crash the same request finds the work where it stopped.
"""

import json
import time

from enactor._text import encodable
from enactor._threads import Origin
from enactor.agent import NOT_RUN_AFTER_ERROR
from enactor.gate import CallCounts
from enactor.guest.wire.values import encode
from enactor.journal import Journal, MessageRecord, RunLog
from enactor.serve._gateway import blocks
from enactor.serve._gateway.blocks import CodeResult, Output, ToolUse, as_json
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.originals import Original, from_stored, to_stored
from enactor.serve._gateway.state import OPTION, State
from enactor.session import Result, Runtime
from enactor.tools import to_text

CONTAINER, RUN = "container_", "run_"  # a container's id is its run's, with the other prefix


class Container:
    def __init__(self, log: RunLog, state: State, catalogue: Catalogue) -> None:
        self.id = CONTAINER + log.run.id.removeprefix(RUN)
        self.state = state
        self.is_committed = False  # whoever changes the state clears it
        self.originals: dict[str, Original] = {}
        self._log, self._catalogue = log, catalogue
        self._options = json.loads(log.run.options)
        self._runtime = Runtime(catalogue.setup, log)

    @classmethod
    def begin(cls, journal: Journal, state: State, catalogue: Catalogue, model: str) -> "Container":
        options = catalogue.setup.options() | {"model": model}
        return cls(RunLog.begin(journal, "session", options), state, catalogue)

    @classmethod
    def take_over(cls, log: RunLog, state: State, catalogue: Catalogue) -> "Container":
        """Its variables are rebuilt by replay, once code needs them."""
        log.run.epoch += 1
        container = cls(log, state, catalogue)
        container._runtime.adopt(log, is_live=False)
        for message in log.journal.select(MessageRecord, "run = ?", log.run.id):
            original = from_stored(message.body)
            container.originals[original.key] = original
        return container

    @property
    def is_paused(self) -> bool:
        return bool(self.state.waiting)

    @property
    def counts(self) -> CallCounts:
        return self._runtime.account.counts

    def use(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._runtime.use(catalogue.setup)

    def keep(self, original: Original) -> None:
        self.originals[original.key] = original
        body = to_stored(original)
        run, number = self._log.run.id, len(self.originals)
        self._log.save(MessageRecord(run, number, self.state.step, "reply", body, time.time()))

    def run(self, results: dict[str, tuple[str, bool]], idle_seconds: float) -> None:
        """Hand in `results`, and run the code that is due until it ends or waits for more."""
        state, runtime = self.state, self._runtime
        runtime.account.handed_in = {
            blocks.call_id(id): (text or "The tool failed.") if has_failed else encode(text)
            for id, (text, has_failed) in results.items()
        }
        self._log.run.status, self._log.run.ended = "running", None
        state.expires = time.time() + idle_seconds
        while state.to_run and not state.waiting:
            self._save()
            (id, code), place = state.to_run[0], (state.step, 0)
            result = (runtime.finished(place) or runtime.run_code(code, Origin(), place)).result
            if result.status == "paused":
                self._wait_for(result, {"type": self._catalogue.caller_type, "tool_id": id})
            else:
                state.draft.blocks.append(CodeResult(id, _output(result)))
                state.to_run, state.step = state.to_run[1:], state.step + 1
                if result.status != "ok" and self._is_text_block(id):
                    self._skip_the_rest()
        runtime.account.handed_in = {}
        if state.waiting:  # here, to save the commonest request a change of thread
            self.rest(idle_seconds)

    def drop_unfinished(self) -> None:
        """Give up the code of a request that failed and was not sent again."""
        if self._runtime.is_paused:
            self._runtime.cancel()
            self._runtime.resume(Origin())
            self._runtime.cancelled = False
        self.state.to_run, self.state.step = [], self.state.step + 1

    def rest(self, idle_seconds: float) -> None:
        """Commit how it stands, before a client is told."""
        self.state.expires = time.time() + idle_seconds
        self._save()
        self._log.mark("paused" if self._runtime.is_paused else "done")
        self.is_committed = True

    def interrupt(self) -> None:
        """From any thread, at a shutdown. The next server takes the code up again."""
        self._log.seal()
        self._runtime.cancel()

    def close(self) -> None:
        """It stays in the journal, to be taken over."""
        try:
            self._runtime.close()
        finally:
            self._log.release()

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

    def _save(self) -> None:
        self._log.run.options = as_json(self._options | {OPTION: self.state})
        self._log.save(self._log.run)


def _output(result: Result) -> Output:
    value = to_text(result.value) if result._final else result._shown
    stdout = _joined(result.stdout, value)
    stderr = _joined(result._note, result.stderr, result.error)
    return Output(stdout, stderr, 0 if result.status == "ok" else 1)


def _joined(*parts: str | None) -> str:
    *earlier, last = [part for part in parts if part] or [""]
    return encodable("".join(part.removesuffix("\n") + "\n" for part in earlier) + last)
