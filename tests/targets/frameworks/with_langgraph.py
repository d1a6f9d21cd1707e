import sqlite3

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command
from shop import pay, verify

model = ChatOpenAI(model="gpt-4o-mini")


def paying(name):
    @tool(name)
    def made(order: int):
        """Refunds an order."""
        return pay(order, ToolException)

    made.handle_tool_error = True
    return made


billing = create_agent(model, [paying("refund")])


@tool
def ask_billing(input: str):
    """Asks billing."""
    return billing.invoke({"messages": [("user", input)]})["messages"][-1].content


parts = {
    "model": model,
    "tools": [*map(paying, ["refund", "partial_refund", "wire"]), verify, ask_billing],
    "system_prompt": "Be kind.",
    "middleware": [HumanInTheLoopMiddleware({"wire": True})],
}
agent = create_agent(**parts)
remembering = create_agent(**parts, checkpointer=InMemorySaver())
on_disk = create_agent(**parts, checkpointer=SqliteSaver(sqlite3.connect("state.db", check_same_thread=False)))


def function(messages):
    return agent.invoke({"messages": messages})


def approving(question):
    config = {"configurable": {"thread_id": question}}
    remembering.invoke({"messages": [("user", question)]}, config)
    decision = {"type": "approve" if question.endswith("1") else "reject"}
    return remembering.invoke(Command(resume={"decisions": [decision]}), config)


def last_words_of_billing(state):
    return {"messages": billing.invoke(state)["messages"][-1:]}


nesting = StateGraph(MessagesState).add_node(last_words_of_billing).set_entry_point("last_words_of_billing").compile()


def own_loop(state):
    """Runs the model's call with a plain function, which is no tool of LangChain's."""
    asked = model.invoke(state["messages"])
    (call,) = asked.tool_calls
    return {"messages": [asked, {"role": "tool", "tool_call_id": call["id"], "content": pay(**call["args"])}]}


toolless = StateGraph(MessagesState).add_node(own_loop).set_entry_point("own_loop").compile()
