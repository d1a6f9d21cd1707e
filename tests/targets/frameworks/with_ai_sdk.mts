import { appendFileSync } from "node:fs";

import { openai } from "@ai-sdk/openai";
import { generateObject, generateText, stepCountIs, streamText, tool, ToolLoopAgent } from "ai";
import { z } from "zod";

const inputSchema = z.object({ order: z.number() });
const model = openai.chat("gpt-4o-mini");
const common = { model, stopWhen: stepCountIs(5), maxRetries: 0 };

async function execute({ order }: { order: number }) {
  if (order === 13) throw new Error("no such order");
  if (order === 14) return { error: "too late" };
  appendFileSync("ledger.txt", `${order}\n`);
  return `sent back ${order}`;
}

const tools = {
  refund: tool({ inputSchema, execute }),
  partial_refund: tool({ inputSchema, execute }),
  wire: tool({ inputSchema, execute, needsApproval: true }),
  blocked: tool({ inputSchema, execute }),
  verify: tool({ inputSchema, execute: async ({ order }) => ({ success: order !== 13 }) }),
  ask_billing: tool({
    inputSchema: z.object({ input: z.string() }),
    execute: async ({ input }) =>
      (await generateText({ ...common, tools: { refund: tool({ inputSchema, execute }) }, prompt: input })).text,
  }),
};
const parts = { ...common, tools, toolApproval: { blocked: "denied" } };

export const agent = new ToolLoopAgent({ ...parts, instructions: "Be kind." });
export const generating = (_: string, { modelMessages }: any) =>
  generateText({ ...parts, system: "Be kind.", messages: modelMessages });
export const instructed = (_: string, { modelMessages, instructions }: any) =>
  generateText({ ...parts, instructions, messages: modelMessages });
export const serving = (prompt: string, { tool_results }: any) => generateText({ ...parts, prompt });
export const streaming = (prompt: string) => streamText({ ...parts, prompt });
export const object = (prompt: string) => generateObject({ model, prompt, schema: z.object({ refunded: z.boolean() }) });

export async function approving(prompt: string) {
  const waiting = await generateText({ ...parts, prompt });
  const { approvalId } = waiting.content.find((part) => part.type === "tool-approval-request");
  const decision = { type: "tool-approval-response", approvalId, approved: prompt.endsWith("1") };
  const asked = { role: "user", content: prompt };
  return generateText({ ...parts, messages: [asked, ...waiting.response.messages, { role: "tool", content: [decision] }] });
}

async function create(content: string, stream: boolean) {
  const { OpenAI } = await import("openai");
  return { request: new OpenAI().chat.completions.create({ model: "gpt-4o-mini", messages: [{ role: "user", content }], stream }) };
}

export const chat = async (prompt: string) => (await create(prompt, false)).request;
export const chatStream = async (prompt: string) => (await create(prompt, true)).request;
export const chatBytes = async (prompt: string) => (await (await create(prompt, true)).request.asResponse()).body;
