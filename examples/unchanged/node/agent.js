// The official Node clients, which know nothing of Rienda: each makes a tool call, then streams its answer.
//
//   npm install
//   rienda run --max-cost 0.05 -- node agent.js gpt-4o-mini claude-haiku-4-5

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [openaiModel = "gpt-4o-mini", anthropicModel = "claude-haiku-4-5"] = process.argv.slice(2);

const question = { role: "user", content: "Call get_weather for Seoul." };
const name = "get_weather";
const schema = {
  type: "object",
  properties: { city: { enum: ["Seoul", "Madrid"] } },
  required: ["city"],
  additionalProperties: false,
};

function getWeather({ city }) {
  return `It is sunny in ${city}.`;
}

async function withOpenAI() {
  const { completions } = new OpenAI().chat;
  const tools = [{ type: "function", function: { name, parameters: schema } }];
  const request = { model: openaiModel, tools, max_tokens: 48 };

  const first = await completions.create({ ...request, messages: [question], tool_choice: "required" });
  const { message } = first.choices[0];
  const results = message.tool_calls.map((call) => ({
    role: "tool",
    tool_call_id: call.id,
    content: getWeather(JSON.parse(call.function.arguments)),
  }));
  const history = [question, message, ...results];
  return completions.stream({ ...request, messages: history, tool_choice: "none" }).finalContent();
}

async function withAnthropic() {
  const { messages } = new Anthropic();
  const request = { model: anthropicModel, tools: [{ name, input_schema: schema }], max_tokens: 48 };

  const { role, content } = await messages.create({ ...request, messages: [question], tool_choice: { type: "any" } });
  const results = content
    .filter((block) => block.type === "tool_use")
    .map((call) => ({ type: "tool_result", tool_use_id: call.id, content: getWeather(call.input) }));
  const history = [question, { role, content }, { role: "user", content: results }];
  const last = await messages.stream({ ...request, messages: history, tool_choice: { type: "none" } }).finalMessage();
  return last.content.map((block) => block.text ?? "").join("");
}

for (const [client, ask] of Object.entries({ OpenAI: withOpenAI, Anthropic: withAnthropic })) {
  try {
    console.log(`${client}: ${await ask()}`);
  } catch (error) {
    if (error.status !== 402) throw error;
    console.log(`${client}: stopped (${error.headers.get("x-rienda-stop")})`);
  }
}
