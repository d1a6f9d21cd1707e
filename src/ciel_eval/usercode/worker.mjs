// Imports the user's JavaScript or TypeScript function and answers calls to it, as worker.py does for Python.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [mark, file, name] = process.argv.slice(2);
const write = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
process.argv = [process.argv[0], process.argv[1]];

function send(message) {
  const plain = (_, value) =>
    typeof value === "bigint" ? String(value)
    : value instanceof Map ? Object.fromEntries(value)
    : value instanceof Set ? [...value]
    : value;
  write(`\n${mark}${JSON.stringify(message, plain)}\n`);
}

function describe(error) {
  return error instanceof Error ? `${error.name}: ${error.message}` : String(error?.message ?? error);
}

// The project's own tsx comes first, since it also follows tsconfig.json and imports with no extension.
async function enableTypeScript(path) {
  let tsx;
  try {
    tsx = createRequire(path).resolve("tsx");
  } catch {
    if (process.features.typescript) return;
    throw `Node ${process.versions.node} cannot run TypeScript; use Node 22.18 or newer, or run: npm install -D tsx`;
  }
  await import(pathToFileURL(tsx));
}

async function load() {
  const path = resolve(file);
  if (/\.[cm]?tsx?$/.test(path)) await enableTypeScript(path);
  const module = await import(pathToFileURL(path));
  const steps = name.split(".");
  let owner = steps[0] in module ? module : module.default; // CommonJS exports arrive as the default
  if (owner?.default?.__esModule && name === "default") owner = owner.default;
  for (const step of steps.slice(0, -1)) owner = owner?.[step];
  const subject = owner?.[steps.at(-1)];
  if (typeof subject?.generate === "function" && String(subject.version).startsWith("agent")) {
    return { run: (_, { modelMessages }) => subject.generate({ messages: modelMessages }), names: ["messages"] };
  }
  if (typeof subject !== "function") throw `it exports no function or AI SDK agent named '${name}'`;
  // JavaScript does not say what a function takes, and this decides only whether earlier turns go into the prompt.
  const takesOptions = subject.length > 1 || /^[^(=]*\([^(){}]*,\s*[^\s)]/.test(String(subject)); // `length` omits a default
  const source = takesOptions ? String(subject) : "";
  const names = [/\b(messages|modelMessages)\b/.test(source) && "messages", /\bsession_id\b/.test(source) && "session_id"];
  return { run: subject.bind(owner), names: names.filter(Boolean) };
}

// OpenAI's messages in the AI SDK's form.
function modelMessages(messages) {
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

function messageOf(part) {
  const { toolCallId: id, toolName: name } = part;
  switch (part.type) {
    case "text":
      return [{ role: "assistant", content: part.text }];
    case "tool-call":
      return [{ role: "assistant", tool_calls: [{ id, name, arguments: part.input }] }];
    case "tool-result":
      return [{ role: "tool", tool_call_id: id, content: part.output }];
    case "tool-error":
      return [{ role: "tool", tool_call_id: id, content: describe(part.error), is_error: true }];
    default:
      return [];
  }
}

// The AI SDK's results as the fields that a target may return, and a stream as its text.
async function asFields(result) {
  if (result === null || typeof result !== "object") return result;
  if (result instanceof Response) throw "the function returned a Response; return its text, or use --provider http";
  if ("steps" in result && "totalUsage" in result) {
    for await (const part of result.fullStream ?? []) {
      if (part.type === "error") throw part.error; // a stream does not throw, and would pass for a short answer
    }
    const steps = await result.steps;
    const transcript = steps.flatMap((step) => step.content.flatMap(messageOf));
    return { text: await result.text, transcript, model_calls: steps.map(modelCall) };
  }
  if ("object" in result && typeof result.toJsonResponse === "function") {
    return { text: JSON.stringify(result.object), model_calls: [modelCall(result)] };
  }
  if (Symbol.asyncIterator in result) {
    const pieces = [];
    for await (const piece of result) pieces.push(piece);
    return pieces.every((piece) => typeof piece === "string") ? pieces.join("") : pieces;
  }
  const run = await asFields(result.transcript ?? null); // { transcript: result, context: passages }
  return run?.transcript ? { ...run, ...result, transcript: run.transcript } : result;
}

async function answer(run, { id, values, offered }) {
  if (!values) return send({ id }); // a ping
  try {
    const started = performance.now();
    const result = await asFields(await run(...values, { ...offered, modelMessages: modelMessages(offered.messages) }));
    send({ id, value: { result: result ?? null, latency_ms: performance.now() - started } });
  } catch (error) {
    send({ id, error: describe(error) });
  }
}

const lines = createInterface({ input: process.stdin, crlfDelay: Infinity });
lines.on("close", () => setTimeout(() => process.exit(), 1000).unref()); // time to flush traces and caches
try {
  const { run, names } = await load();
  lines.on("line", (line) => answer(run, JSON.parse(line)));
  send({ id: 0, value: { names, required: [], takes_any_name: true } });
} catch (error) {
  send({ id: 0, error: describe(error) });
}
