"""OpenAI's client against a server that has the script TIDES: official.py BASE_URL"""

import sys
from typing import Any

import openai
from pydantic import BaseModel

# The client then checks each reply and event against its own types.
client = openai.OpenAI(
    base_url=sys.argv[1],
    api_key="unused",
    max_retries=0,
    _strict_response_validation=True,
)
QUESTION = {"role": "user", "content": "What is the tide at Brest?"}


class Port(BaseModel):
    port: str


class Buoy(BaseModel):
    colour: str
    number: int


TOOL = openai.pydantic_function_tool(Port, name="get_tide")


def chat() -> None:
    messages: list[Any] = [QUESTION]
    with client.chat.completions.stream(
        model="any", messages=messages, tools=[TOOL]
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls or []
    assert call.function.parsed_arguments == Port(port="Brest"), call
    messages += [
        message,
        {"role": "tool", "tool_call_id": call.id, "content": "5.8 metres"},
    ]
    with client.chat.completions.stream(
        model="any", messages=messages, tools=[TOOL]
    ) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
    assert "".join(pieces) == "The tide is high.", pieces

    messages = [{"role": "user", "content": "Describe the buoy."}]
    reply = client.chat.completions.parse(
        model="any", messages=messages, response_format=Buoy, n=2
    )
    assert [it.message.parsed for it in reply.choices] == [
        Buoy(colour="red", number=7)
    ] * 2


def responses() -> None:
    items: list[Any] = [QUESTION]
    with client.responses.stream(model="any", input=items, tools=[TOOL]) as stream:
        output = stream.get_final_response().output
    assert [item.type for item in output] == [
        "reasoning",
        "message",
        "function_call",
    ], output
    call = output[-1]
    assert call.type == "function_call" and call.parsed_arguments == Port(
        port="Brest"
    ), call
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": "5.8 metres",
    }
    items += [*output, result]
    with client.responses.stream(model="any", input=items, tools=[TOOL]) as stream:
        pieces = [
            event.delta
            for event in stream
            if event.type == "response.output_text.delta"
        ]
    assert pieces == ["The tide", " is high."], pieces

    reply = client.responses.parse(
        model="any", input="Describe the buoy.", text_format=Buoy
    )
    assert reply.output_parsed == Buoy(colour="red", number=7), reply


chat()
responses()
print("passed")
