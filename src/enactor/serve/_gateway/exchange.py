"""One request from start to end: the model and its code take turns until the client is needed."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from enactor import _threads
from enactor._threads import to_thread
from enactor.agent import EMPTY_REPLY, MALFORMED, WRITTEN_CALL, size_of_request
from enactor.gate import CallCounts
from enactor.models import (
    Message,
    ProviderModel,
    Reply,
    RequestSettings,
    ToolResult,
    Usage,
    UserMessage,
)
from enactor.serve._gateway import params, upstream
from enactor.serve._gateway.blocks import CodeResult, CodeUse, Text, ToolUse, as_json
from enactor.serve._gateway.catalogue import Catalogue
from enactor.serve._gateway.containers import ContainerPool, LiveContainer
from enactor.serve._gateway.params import check_history, listed
from enactor.serve._gateway.response import EventStream
from enactor.serve._gateway.state import ContainerState, Draft, Original, Originals, StopReason
from enactor.serve._gateway.transcript import transcript
from enactor.serve._gateway.upstream import UntilStop, first_stop
from enactor.serve._http.capacity import Slot
from enactor.serve._http.errors import ApiError
from enactor.session import make_calls

_MOST_RUNS = 20  # of code in one response, after which the turn is paused
_MOST_ATTEMPTS = 5  # at a reply that has a usable call, or an answer
_STOP_REASONS: dict[str, StopReason] = {"length": "max_tokens", "refusal": "refusal"}


@dataclass(frozen=True)
class Shared:
    """What all exchanges have in common."""

    idle_seconds: float
    containers: ContainerPool
    originals: Originals


@dataclass(frozen=True)
class Asked:
    owner: str
    params: params.Params
    catalogue: Catalogue
    model: ProviderModel
    is_retry: bool  # as the SDK's header says


class Exchange:
    def __init__(self, shared: Shared, asked: Asked, stream: EventStream | None) -> None:
        self._shared, self._asked, self._stream = shared, asked, stream
        self._idle_seconds = shared.idle_seconds
        self._text_actions = asked.catalogue.toolbox.options.text_actions
        self._ending = check_history(asked.params.messages)
        self._held = contextlib.AsyncExitStack()
        self._slot: Slot | None = None  # for a container that is yet to be made
        self.container: LiveContainer | None = None
        self.draft = Draft(self._digest())

    async def complete(self) -> None:
        """A refusal changes nothing. After any other failure, the same request can go on."""
        async with self._held:
            await self._open()
            while self.draft.stop_reason is None:
                if self.container and self.container.state.to_run:
                    await self._run_code(self.container)
                elif any(isinstance(block, ToolUse) for block in self.draft.blocks):
                    self.draft.stop_reason = "tool_use"
                elif self._count(CodeResult) >= _MOST_RUNS:
                    self.draft.stop_reason = "pause_turn"
                else:
                    await self._take_models_turn()

    async def _open(self) -> None:
        asked, containers = self._asked, self._shared.containers
        if (id := asked.params.container_id) is not None:
            await self._held.enter_async_context(containers.lock(id))
            container = await containers.find(id, asked.owner, asked.catalogue)
            if self._is_repeat(container.state):
                self.draft = container.state.draft
            else:
                self._check_answers(container)
                if container.state.to_run and not container.is_paused:
                    await to_thread(container.drop_unfinished)
                container.state.draft, container.state.waiting = self.draft, {}
            container.use(asked.catalogue)
            self._hold(container)
        elif self._ending.for_code:
            raise ApiError(
                400,
                "`container` is required with results for calls from code. Give the "
                "`container.id` of the response that asked for them.",
            )
        elif asked.catalogue.runs_code:  # now, so that a 429 is quick and costs no tokens
            self._slot = await containers.slot(asked.owner)
            self._held.callback(self._release_unused_slot)

    def _release_unused_slot(self) -> None:
        if self._slot:
            self._slot.release()

    def _hold(self, container: LiveContainer) -> None:
        self.container = container
        container.is_committed = False
        self._held.push_async_callback(self._commit, container)

    async def _commit(self, container: LiveContainer) -> None:
        if not container.is_committed:
            await to_thread(container.rest, self._idle_seconds)

    def _digest(self) -> str:
        """Results identify a continuation, so its other fields can be mended after a failure."""
        asked = self._asked.params
        identity = sorted(self._ending.for_code.items()) or (asked.container and asked.messages)
        return hashlib.sha256(as_json(identity).encode()).hexdigest()

    def _is_repeat(self, state: ContainerState) -> bool:
        """A user may mean to ask the same thing twice, once the first answer has been given."""
        is_unanswered = state.draft.stop_reason is None or bool(state.waiting)
        may_be = bool(self._ending.for_code) or is_unanswered or self._asked.is_retry
        return may_be and state.draft.request == self.draft.request

    def _check_answers(self, container: LiveContainer) -> None:
        waiting, given = container.state.waiting, self._ending.for_code
        if foreign := [id for id in given if id not in waiting]:
            raise ApiError(
                400,
                f"Unexpected tool_result for {listed(foreign)}: already answered, or not a call "
                f"of the container {container.id}. Pending there: {listed(waiting) or 'none'}.",
            )
        if missing := [id for id in waiting if id not in given]:
            raise ApiError(
                400,
                f"A tool_result is missing for {listed(missing)}, which the code in "
                f"{container.id} waits for. Answer every pending call in the last message.",
            )
        lost = [id for id, _ in container.state.to_run if id not in self._ending.open_code]
        if waiting and lost:
            raise ApiError(
                400, f"`messages` lacks the server_tool_use {listed(lost)}. Send the whole history."
            )
        if gone := {
            name for name in waiting.values() if not self._asked.catalogue.allows(name, "code")
        }:
            raise ApiError(
                400, f"The paused code calls {listed(gone)}. Send the same `tools` as before."
            )

    async def _run_code(self, container: LiveContainer) -> None:
        self._counts()
        await _threads.in_thread(
            lambda _: container.run(self._ending.for_code, self._idle_seconds),
            interrupt=lambda _: container.interrupt(),
        )

    async def _take_models_turn(self) -> None:
        asked, text_actions = self._asked, self._text_actions
        messages = await to_thread(self._transcript)  # it may have images to decode
        if not asked.params.max_tokens:
            self.draft.stop_reason = "max_tokens"
            return None
        # Forced again after its code has run, a model could never answer.
        how = upstream.steering(
            asked.params, asked.catalogue, may_force=not self._count(CodeResult)
        )
        demand = upstream.demand(how)
        for _ in range(_MOST_ATTEMPTS):
            reply = await self._ask(messages, how)
            if self.draft.stop_reason:
                return None
            gate = partial(make_calls, asked.catalogue.toolbox, self._counts())
            sort = partial(upstream.sort_calls, gate=gate, text_actions=text_actions)
            # A client's schema can make the check of a call slow.
            calls, original = await to_thread(sort, reply, asked.params, asked.catalogue, how)
            if calls:
                return await self._accept(calls, original)
            if original.refusals or reply.finish == "malformed":
                messages += [reply, *_complaints(original)]
            elif demand and reply.finish == "stop":  # some servers take no notice of `tool_choice`
                messages += [reply, UserMessage(demand)]
            elif _is_empty(reply):
                messages += [reply, UserMessage(EMPTY_REPLY)]
            elif await to_thread(upstream.has_written_call, reply, asked.params, asked.catalogue):
                if not self._stream:  # which has sent the text already
                    self.draft.blocks.pop()
                messages += [reply, UserMessage(WRITTEN_CALL)]
            else:
                self.draft.stop_reason = _STOP_REASONS.get(reply.finish, "end_turn")
                return None
            if demand and reply.text:  # which no stream has sent
                self.draft.blocks.pop()
        if messages[-1].text == demand:
            raise ApiError(
                400,
                f"tool_choice: the model did not make that call in {_MOST_ATTEMPTS} attempts, so "
                'its server does not enforce a choice. Use "auto", or another model.',
            )
        raise ApiError(
            502,
            f"The model gave no usable reply in {_MOST_ATTEMPTS} attempts. It was last told: "
            f"{messages[-1].text}",
        )

    async def _ask(self, messages: Sequence[Message], how: RequestSettings) -> Reply:
        asked, stream, stops = self._asked, self._stream, self._asked.params.stops
        if stream:
            stream.follow(self.draft)
        request = asked.catalogue.request(asked.params, messages)
        # Text in place of a call that is demanded must not begin the response.
        live = UntilStop(stops, stream.add_text) if stream and not upstream.demand(how) else None
        reply = await upstream.ask(asked.model, request, live.add if live else None, how)
        if live:
            live.finish()
        self.draft.usage += reply.usage
        text, self.draft.stop_sequence = first_stop(reply.text, stops)
        if text:
            self.draft.blocks.append(Text(text))
        if self.draft.stop_sequence:
            self.draft.stop_reason = "stop_sequence"
            if not reply.usage.input_tokens:  # most servers say only at the end, which never came
                self.draft.usage += Usage(input_tokens=size_of_request(request))
        return reply

    async def _accept(self, calls: Sequence[CodeUse | ToolUse], original: Original) -> None:
        self._shared.originals.keep(self._asked.owner, original)
        to_run = [(call.id, call.input["code"]) for call in calls if isinstance(call, CodeUse)]
        if container := self.container or (await self._new_container() if to_run else None):
            container.keep(original)
            container.state.to_run = to_run
        self.draft.blocks += calls
        if self._stream:
            self._stream.follow(self.draft)
            self._stream.start()

    async def _new_container(self) -> LiveContainer:
        shared, asked = self._shared, self._asked
        state, model = ContainerState(asked.owner, 0, self.draft), asked.model.endpoint.spec
        container = LiveContainer.begin(state, asked.catalogue, model)
        await self._held.enter_async_context(shared.containers.lock(container.id))
        assert self._slot
        shared.containers.add(container, self._slot)
        self._slot = None
        self._hold(container)
        return container

    def _transcript(self) -> list[Message]:
        history = [*self._asked.params.messages, params.Message("assistant", [*self.draft.blocks])]
        return transcript(
            history, self._asked.catalogue, self._recall, text_actions=self._text_actions
        )

    def _counts(self) -> CallCounts:
        """Brought up to date from the history, which alone has the calls of both routes."""
        toolbox = self._asked.catalogue.toolbox
        counts = (
            self.container.counts
            if self.container
            else CallCounts(toolbox.options.budget, toolbox.tools)
        )
        earlier = (block for message in self._asked.params.messages for block in message.blocks)
        made = (
            block.name for block in (*earlier, *self.draft.blocks) if isinstance(block, ToolUse)
        )
        counts.include(filter(None, map(toolbox.tools.find, made)))
        return counts

    def _recall(self, key: str) -> Original | None:
        own = self.container.originals.get(key) if self.container else None
        return own or self._shared.originals.recall(self._asked.owner, key)

    def _count(self, kind: type) -> int:
        return sum(isinstance(block, kind) for block in self.draft.blocks)


def _is_empty(reply: Reply) -> bool:
    return reply.finish == "stop" and not (reply.text or reply.calls)


def _complaints(original: Original) -> list[Message]:
    results: list[Message] = [
        ToolResult(call.id, call.name, original.refusals.get(call.id, MALFORMED), is_error=True)
        for call in original.reply.calls
    ]
    return results or [UserMessage(MALFORMED)]
