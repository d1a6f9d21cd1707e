// Runs the agents of the Vercel AI SDK, versions 6 and 7, and reads its results. The SDK itself is never imported.

import { AsyncLocalStorage } from "node:async_hooks";
import { createRequire } from "node:module";

// While a case is answered: its tool results, the steps of every run so far, and the tool that is running.
const answering = new AsyncLocalStorage();
const watched = new WeakSet();

// A result leaves out what an agent inside a tool did, but the SDK tells its listeners of every run. Nothing is sent.
(globalThis.AI_SDK_TELEMETRY_INTEGRATIONS ??= []).push({
  onStart: ({ tools }) => watch(tools),
  onStepFinish(step) {
    const now = answering.getStore();
    now?.steps.push({ step, delegate: now.running });
  },
});

// Runs `work`, in which each tool that `results` names gives that result and does not run.
export function recording(results, work) {
  const mistakes = []; // the SDK passes a tool's error on to the model, so it is thrown again at the end
  return answering.run({ results: new Map(Object.entries(results ?? {})), steps: [], mistakes }, work).finally(() => {
    if (mistakes.length) throw mistakes[0];
  });
}

// Tells whether a name is a misspelling of a tool's, as toolcalls.py does.
function resembles(...names) {
  const [written, tool] = names.map((name) => name.toLowerCase().replace(/[\s_.-]/g, ""));
  const shortened = (name) => [name, ...[...name].map((_, at) => name.slice(0, at) + name.slice(at + 1))];
  return tool.endsWith(written) || shortened(written).some((one) => shortened(tool).includes(one));
}

function watch(tools) {
  for (const tool of Object.values(tools ?? {})) {
    const { execute } = tool;
    if (!execute || watched.has(execute)) continue;
    const names = Object.keys(tools).filter((name) => tools[name] === tool);
    tool.execute = function (...given) {
      const now = answering.getStore();
      const served = names.find((name) => now?.results.has(name));
      if (served) return parsed(now.results.get(served));
      const misspelt = [...(now?.results.keys() ?? [])].find((name) => !(name in tools) && resembles(name, names[0]));
      if (misspelt) {
        now.mistakes.push(`tool_results: no tool is named '${misspelt}'; did you mean '${names[0]}'?`);
        throw now.mistakes[0];
      }
      return answering.run(now && { ...now, running: names[0] }, () => execute.apply(this, given));
    };
    watched.add(tool.execute);
  }
}

export function isAgent(subject) {
  return typeof subject?.generate === "function" && String(subject.version).startsWith("agent");
}

export function asFunction(agent) {
  watch(agent.tools); // also when the agent's own settings keep our listener out
  return (_, { messages }) => agent.generate({ messages: modelMessages(messages), allowSystemInMessages: true });
}

// Whether the version of the SDK that this file imports wants the system prompt as `instructions`.
export function refusesSystemMessages(path) {
  try {
    return parseInt(createRequire(path)("ai/package.json").version) >= 7;
  } catch {
    return false;
  }
}

// OpenAI's messages in the AI SDK's form.
export function modelMessages(messages) {
  const names = new Map();
  return messages.map(({ role, content, tool_calls: calls, tool_call_id: toolCallId }) => {
    if (role === "tool") {
      const output = { type: "text", value: content };
      return { role, content: [{ type: "tool-result", toolCallId, toolName: names.get(toolCallId), output }] };
    }
    if (!calls) return { role, content };
    const parts = calls.map(({ id, function: call }) => {
      names.set(id, call.name);
      return { type: "tool-call", toolCallId: id, toolName: call.name, input: parsed(call.arguments) };
    });
    return { role, content: content ? [{ type: "text", text: content }, ...parts] : parts };
  });
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

// A result of the SDK as the fields that a target may return. Undefined for any other value.
export async function asFields(result) {
  if (typeof result !== "object") return;
  if ("steps" in result && "totalUsage" in result) {
    await finish(result.fullStream);
    const runs = withOtherRuns(await result.steps);
    const sentBack = (await result.responseMessages) ?? (await result.response).messages;
    return {
      text: await result.text,
      transcript: transcriptOf(runs, sentBack ?? []),
      model_calls: runs.map(({ step }) => modelCall(step)),
      finish_reason: await result.finishReason,
    };
  }
  if ("object" in result && ("toJsonResponse" in result || "partialObjectStream" in result)) {
    await finish(result.fullStream);
    const call = modelCall({ response: await result.response, usage: await result.usage });
    return { text: JSON.stringify(await result.object), model_calls: [call] };
  }
}

async function finish(stream) {
  for await (const part of stream ?? []) {
    if (part.type === "error") throw part.error; // a stream does not throw, and would pass for a short answer
    if (part.type === "abort") throw "the stream was aborted before its end";
  }
}

// A result's own steps among those of delegates and of the target's other runs, in the order in which they ended.
function withOtherRuns(own) {
  const keyOf = (step) => (step.callId ? `${step.callId} ${step.stepNumber}` : step);
  const runs = new Map(answering.getStore().steps.map((entry) => [keyOf(entry.step), entry]));
  for (const step of own) runs.set(keyOf(step), { step, isOwn: true });
  return [...runs.values()];
}

function transcriptOf(runs, sentBack) {
  const afterApproval = sentBack.flatMap(({ role, content }) => (role === "tool" ? content : []));
  const transcript = [];
  const delegated = []; // a delegate's steps end before the step that called it
  for (const { step, delegate, isOwn } of runs) {
    const unique = (id) => `${delegate ?? ""}/${id}`; // a delegate's model may use the same ids
    const calls = step.content.filter(({ type }) => type === "tool-call");
    const sent = step.content.flatMap((part) => {
      if (part.type === "text" && isOwn) return [{ role: "assistant", content: part.text }];
      if (part.type !== "tool-call") return [];
      const call = { id: unique(part.toolCallId), name: part.toolName, arguments: part.input };
      return [{ role: "assistant", tool_calls: [call], delegate }];
    });
    const results = calls.map(({ toolCallId: id }) => ({
      role: "tool",
      tool_call_id: unique(id),
      ...outcomeOf([...step.content, ...afterApproval].filter((part) => (part.toolCall ?? part).toolCallId === id)),
    }));
    if (delegate) delegated.push(...sent, ...results);
    else transcript.push(...sent, ...delegated.splice(0), ...results);
  }
  return [...transcript, ...delegated];
}

// From the parts that speak of one call. One with no result waits for approval, or for the application to run it.
function outcomeOf(parts) {
  for (const part of parts) {
    const { type, output, error, approved, reason, preliminary } = part;
    if (type === "tool-error") return { status: "failed", content: error?.message ?? error };
    if (type === "tool-approval-response" && !approved) return { status: "denied", content: reason };
    if (type !== "tool-result" || preliminary) continue;
    if ("input" in part) return { status: "done", content: output };
    // As it was sent back to the model, by a run that went on after an approval.
    if (output.type === "execution-denied") return { status: "denied", content: output.reason };
    return { status: output.type.startsWith("error") ? "failed" : "done", content: output.value };
  }
  return { status: "pending" };
}

function modelCall({ response, model, usage }) {
  return {
    model: response?.modelId ?? model?.modelId,
    usage: {
      input_tokens: usage?.inputTokens,
      output_tokens: usage?.outputTokens,
      cached_tokens: usage?.inputTokenDetails?.cacheReadTokens ?? usage?.cachedInputTokens,
      cache_write_tokens: usage?.inputTokenDetails?.cacheWriteTokens,
    },
  };
}
