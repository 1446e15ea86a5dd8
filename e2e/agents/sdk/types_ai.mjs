// Responses and chat completions, as Vercel's AI SDK sees them. It checks each with its own schemas.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createOpenAI, openai } from "@ai-sdk/openai";
import { APICallError, generateText, Output, streamText, tool } from "ai";
import { z } from "zod";

const tools = { tide: tool({ inputSchema: z.object({ port: z.string() }) }) };
// The script has no such answer, so only a constraint can give one.
const verdict = z.object({ tide: z.enum(["ebb", "flood"]), safe: z.boolean() });

async function streamed(request) {
  const result = streamText({ ...request, onError: () => {} });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
  }
  return result;
}

for (const api of ["responses", "chat"]) {
  for (const generate of [generateText, streamed]) {
    describe(`${api}, ${generate.name}`, () => {
      const model = openai[api]("scripted");

      test("text, a call and usage", async () => {
        const request = { model, tools, prompt: "When is high water?" };
        await generate(request);
        const result = await generate(request);
        assert.equal(await result.text, "Let me look.");
        const calls = (await result.toolCalls).map((call) => [call.toolName, call.input]);
        assert.deepEqual(calls, [["tide", { port: "Oban" }]]);
        assert.equal(await result.finishReason, "tool-calls");
        const usage = await result.usage;
        assert.equal(usage.outputTokens, 12);
        assert.ok(usage.outputTokenDetails.reasoningTokens >= 2);
        assert.ok(usage.inputTokenDetails.cacheReadTokens > usage.inputTokens / 2);
      });

      test("structured output", async () => {
        const result = await generate({ model, prompt: "Is it safe?", output: Output.object({ schema: verdict }) });
        verdict.parse(await result.output);
      });

      test("a cut answer", async () => {
        const result = await generate({ model, prompt: "09:35", maxOutputTokens: 1 });
        assert.deepEqual([await result.text, await result.finishReason], ["High water", "length"]);
      });

      test("errors", async () => {
        for (const [request, status, message] of [
          [{ model, topP: 7 }, 400, /top_p/],
          [{ model: createOpenAI({ apiKey: "wrong" })[api]("scripted") }, 401, /key/],
          [{ model: openai[api]("absent") }, 404, /scripted/],
        ]) {
          await assert.rejects(generate({ prompt: "Hi", ...request }), (error) => {
            assert.ok(APICallError.isInstance(error), error);
            assert.equal(error.statusCode, status);
            assert.match(error.data.error.message, message);
            return true;
          });
        }
      });
    });
  }
}

test("a stream that cannot be saved", async () => {
  const result = streamText({ model: openai("doomed"), prompt: "09:35", onError: () => {} });
  const parts = await Array.fromAsync(result.fullStream);
  assert.equal(parts.map((part) => (part.type === "text-delta" ? part.text : "")).join(""), "High water is in 4½");
  assert.equal(await result.finishReason, "error");
});
