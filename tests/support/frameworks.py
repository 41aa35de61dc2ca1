"""A small application on each framework that can pause. Every model is scripted.

The model runs the pieces of code that the user sends, all in one reply, and answers with their
results. A `Turn` is plain data, as an application would store it between two requests. An answer
to a call that asks is True, or the reason for denying it.
"""

import asyncio
import json
import uuid
from dataclasses import dataclass, field


@dataclass
class Turn:
    saved: object
    told: str | None = None  # None while it is paused
    asks: list = field(default_factory=list)  # each a tool's name and its arguments
    ids: list = field(default_factory=list)
    about: str = ""  # what else whoever decides is told


class PydanticAI:
    def __init__(self, tools=(), agent=None, **options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import DeltaToolCall, FunctionModel

        from enactor.integrations.pydantic_ai import CodeToolset

        def reply(messages, info):
            parts = messages[-1].parts
            if parts[-1].part_kind != "user-prompt":
                return ModelResponse([TextPart("|".join(part.content for part in parts))])
            codes = enumerate(json.loads(parts[-1].content))
            return ModelResponse(
                [ToolCallPart("run_python", {"code": code}, f"c{n}") for n, code in codes]
            )

        async def stream(messages, info):
            for n, part in enumerate(reply(messages, info).parts):
                if isinstance(part, TextPart):
                    yield part.content
                else:
                    call = DeltaToolCall(part.tool_name, part.args_as_json_str())
                    call.tool_call_id = part.tool_call_id
                    yield {n: call}

        self.tool = CodeToolset(tools, **options)
        self.agent = Agent(
            FunctionModel(reply, stream_function=stream),
            toolsets=[self.tool],
            **{"output_type": [str, DeferredToolRequests]} | (agent or {}),
        )

    def say(self, *codes, after=None, deps=None):
        return self.run(json.dumps(codes), after, deps=deps)

    def answer(self, turn, *answers, deps=None, by=None):
        from pydantic_ai import DeferredToolResults, ToolDenied

        decided = [each is True or ToolDenied(each) for each in answers]
        results = DeferredToolResults(
            approvals=dict(zip(turn.ids, decided, strict=False)),
            answered_by=dict.fromkeys(turn.ids, by) if by else {},
        )
        return self.run(None, turn, deps=deps, deferred_tool_results=results)

    def run(self, prompt, after, **more):
        from pydantic_ai import ModelMessagesTypeAdapter

        history = ModelMessagesTypeAdapter.validate_json(after.saved) if after else None
        result = asyncio.run(self.agent.run(prompt, message_history=history, **more))
        saved = result.all_messages_json().decode()
        if isinstance(result.output, str):
            return Turn(saved, result.output)
        calls = result.output.approvals
        asks = [(call.tool_name, call.args_as_dict()) for call in calls]
        return Turn(
            saved, None, asks, [call.tool_call_id for call in calls], str(result.output.metadata)
        )


class LangGraph:
    """Each turn has a copy of the checkpointer's contents."""

    def __init__(self, tools=(), **options):
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langgraph.checkpoint.memory import InMemorySaver

        from enactor.integrations.langchain import RunPython

        class Scripted(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, *_, **__):
                asked = max(n for n, each in enumerate(messages) if each.type == "human")
                if results := messages[asked + 2 :]:
                    reply = AIMessage("|".join(each.content for each in results))
                else:
                    codes = enumerate(json.loads(messages[asked].content))
                    calls = [
                        {"name": "run_python", "args": {"code": code}, "id": f"c{n}"}
                        for n, code in codes
                    ]
                    reply = AIMessage("", tool_calls=calls)
                return ChatResult(generations=[ChatGeneration(message=reply)])

        self.tool, self.saver = RunPython(tools, **options), InMemorySaver()
        self.agent = create_agent(Scripted(), [self.tool], checkpointer=self.saver)

    def say(self, *codes, after=None, deps=None):
        from langchain_core.messages import messages_from_dict

        earlier = messages_from_dict(json.loads(after.saved)) if after else []
        return self.run({"messages": [*earlier, ("user", json.dumps(codes))]}, None, deps)

    def answer(self, turn, *answers, deps=None, by=None):
        from langgraph.types import Command

        decisions = [
            {"type": "approve"} if each is True else {"type": "reject", "message": each}
            for each in answers
        ]
        return self.run(Command(resume={"decisions": decisions, "by": by}), turn, deps)

    def run(self, given, after, deps=None):
        from langchain_core.messages import messages_to_dict

        thread, saver = after.ids[0] if after else uuid.uuid4().hex, self.saver
        if after:
            saver.delete_thread(thread)
            stored, writes, blobs = after.saved
            saver.storage[thread][""].update(stored)
            saver.writes.update({key: dict(each) for key, each in writes.items()})
            saver.blobs.update(blobs)
        state = self.invoke(given, {"configurable": {"thread_id": thread}}, context=deps)
        if "__interrupt__" not in state:
            return Turn(json.dumps(messages_to_dict(state["messages"])), state["messages"][-1].text)
        (self.request,) = (each.value for each in state["__interrupt__"])
        asks = [(each["name"], each["args"]) for each in self.request["action_requests"]]
        writes = {key: dict(each) for key, each in saver.writes.items()}
        return Turn(
            (dict(saver.storage[thread][""]), writes, dict(saver.blobs)),
            None,
            asks,
            [thread],
            str([each["description"] for each in self.request["action_requests"]]),
        )

    def invoke(self, *given, **more):
        return self.agent.invoke(*given, **more)


class AsyncLangGraph(LangGraph):
    def invoke(self, *given, **more):
        return asyncio.run(self.agent.ainvoke(*given, **more))


class OpenAIAgents:
    def __init__(self, tools=(), **options):
        import agents
        from agents.testing import assistant_message, function_call

        from enactor.integrations.openai_agents import RunPython

        class Scripted(agents.Model):
            async def get_response(self, system_instructions, input, *_, **__):
                results = [each for each in input if each.get("type") == "function_call_output"]
                if results:
                    results.sort(key=lambda each: each["call_id"])
                    output = [assistant_message("|".join(each["output"] for each in results))]
                else:
                    codes = enumerate(json.loads(input[-1]["content"]))
                    output = [
                        function_call("run_python", {"code": code}, call_id=f"c{n}")
                        for n, code in codes
                    ]
                return agents.ModelResponse(output, agents.Usage(requests=1), None)

            def stream_response(self, *_, **__):
                raise NotImplementedError

        self.tool = RunPython(tools, **options)
        self.agent = agents.Agent("Shop", tools=[self.tool])
        self.config = agents.RunConfig(model=Scripted(), tracing_disabled=True)

    def say(self, *codes, deps=None):
        return asyncio.run(self.run(json.dumps(codes), context=deps))

    def answer(self, turn, *answers, deps=None, always=False):
        from agents import RunContextWrapper, RunState

        async def resume():
            context = RunContextWrapper(deps)
            state = await RunState.from_string(self.agent, turn.saved, context_override=context)
            for call, answer in zip(state.get_interruptions(), answers, strict=False):
                if answer is True:
                    state.approve(call, always_approve=always)
                else:
                    state.reject(call, rejection_message=answer)
            return await self.run(state)

        return asyncio.run(resume())

    async def run(self, given, **more):
        from agents import Runner

        self.result = result = await Runner.run(self.agent, given, run_config=self.config, **more)
        asks = [(call.name, json.loads(call.arguments)) for call in result.interruptions]
        about = str([getattr(call.raw_item, "reason", None) for call in result.interruptions])
        return Turn(result.to_state().to_string(), result.final_output, asks, about=about)
