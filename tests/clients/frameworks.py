"""A framework against a server that has the script of agents.slow.ts: frameworks.py NAME BASE_URL

Each streams a tool loop, and gets a structured answer.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import asyncio
import sys

from pydantic import BaseModel

NAME, URL = sys.argv[1:]
QUESTION, ANSWER = "What is the tide at Brest?", "The tide is high."
asked: list[str] = []


class Buoy(BaseModel):
    colour: str
    number: int


RED = Buoy(colour="red", number=7)


def get_tide(port: str) -> str:
    """Gives the height of the tide.

    Args:
        port: The name of the port.
    """
    asked.append(port)
    return "5.8 metres"


def langchain(uses_responses: bool) -> None:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="any", base_url=URL, api_key="unused", use_responses_api=uses_responses
    )
    agent = create_agent(model, tools=[get_tide])
    chunks = agent.stream({"messages": [("user", QUESTION)]}, stream_mode="messages")
    pieces = [chunk.text for chunk, _ in chunks if chunk.text]
    assert pieces[-2:] == ["The tide", " is high."], pieces
    assert model.with_structured_output(Buoy).invoke("Describe the buoy.") == RED


async def pydantic_ai(uses_responses: bool) -> None:
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if uses_responses else OpenAIChatModel
    model = kind("any", provider=OpenAIProvider(base_url=URL, api_key="unused"))
    async with Agent(model, tools=[get_tide]).run_stream_events(QUESTION) as stream:
        events = [event async for event in stream]
    assert events[-1].result.output == ANSWER, events[-1]
    assert any(event.event_kind == "part_delta" for event in events)
    native = await Agent(model, output_type=NativeOutput(Buoy)).run(
        "Describe the buoy."
    )
    by_tool = await Agent(model, output_type=Buoy).run("Report the buoy.")
    assert native.output == by_tool.output == RED


def smolagents() -> None:
    from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

    model = OpenAIModel("any", api_base=URL, api_key="unused")
    options = {
        "model": model,
        "stream_outputs": True,
        "max_steps": 2,
        "verbosity_level": 0,
    }
    calling = ToolCallingAgent(tools=[tool(get_tide)], **options)
    assert calling.run(QUESTION) == ANSWER
    # It sends `stop` beside its schema.
    coding = CodeAgent(tools=[], use_structured_outputs_internally=True, **options)
    assert coding.run("Count the buoys.") == 7
    for agent in (calling, coding):
        assert not any(getattr(step, "error", None) for step in agent.memory.steps)


framework, _, route = NAME.partition(" on ")
match framework:
    case "LangChain":
        langchain(route == "responses")
    case "pydantic-ai":
        asyncio.run(pydantic_ai(route == "responses"))
    case "smolagents":
        smolagents()
assert asked == ["Brest"], asked
print("passed")
