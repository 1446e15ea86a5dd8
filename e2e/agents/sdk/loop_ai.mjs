// The tool loop with Vercel's AI SDK, whose OpenAI models use the Responses API.
import { openai } from "@ai-sdk/openai";
import { isStepCount, streamText, tool } from "ai";
import { z } from "zod";

const tell = (piece) => console.log(JSON.stringify(piece));

const tools = {
  tide: tool({
    description: "Gives the time of the next high water at a port.",
    inputSchema: z.object({ port: z.string() }),
    execute: ({ port }) => {
      tell({ ran: `tide(${port})` });
      return "14:05";
    },
  }),
  clock: tool({
    description: "Gives the time in a time zone.",
    inputSchema: z.object({ zone: z.string() }),
    execute: ({ zone }) => {
      tell({ ran: `clock(${zone})` });
      return "09:35";
    },
  }),
};

for (const model of process.argv.slice(2)) {
  tell({ model });
  const result = streamText({
    model: openai(model),
    prompt: "How long is it until high water at Oban?",
    tools,
    stopWhen: isStepCount(5),
  });
  for await (const part of result.fullStream) {
    switch (part.type) {
      // It shows only summaries of reasoning, and asks for none by default.
      case "reasoning-start":
        tell({ reasoning: "(thinks)" });
        break;
      case "text-delta":
        tell({ text: part.text });
        break;
      case "tool-input-delta":
        tell({ arguments: part.delta });
        break;
      case "error":
      case "tool-error":
        throw part.error;
    }
  }
  tell({ answer: await result.text });
}
