from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool
from pydantic_ai.capabilities import HandleDeferredToolCalls
from shop import pay, verify

MODEL = "openai-chat:gpt-4o-mini"


def refund(order: int):
    return pay(order, ModelRetry)


billing = Agent(MODEL, tools=[refund])


async def ask_billing(input: str):
    return (await billing.run(input)).output


def decide(context, requests):
    """Denies `blocked`, and leaves any other call waiting."""
    (call,) = requests.approvals
    return DeferredToolResults(approvals={call.tool_call_id: False}) if call.tool_name == "blocked" else None


guarded = [Tool(refund, name=name, requires_approval=True) for name in ("wire", "blocked")]
agent = Agent(
    MODEL,
    system_prompt="Be kind.",
    tools=[refund, Tool(refund, name="partial_refund"), verify, ask_billing, *guarded],
    output_type=[str, DeferredToolRequests],
    capabilities=[HandleDeferredToolCalls(handler=decide)],
)


async def function(question):
    return await agent.run(question)


async def serving(question, tool_results):
    return await agent.run(question)


async def approving(question):
    waiting = await agent.run(question)
    decision = DeferredToolResults(approvals={waiting.output.approvals[0].tool_call_id: question.endswith("1")})
    return await agent.run(message_history=waiting.all_messages(), deferred_tool_results=decision)


class Outcome(BaseModel):
    refunded: bool


structured = Agent(MODEL, output_type=Outcome)
