import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

await generateText({
  model: openai.chat("gpt-5-mini"),
  prompt: "Please assign ticket 4711.",
  stopWhen: stepCountIs(5),
  tools: {
    get_ticket: tool({ inputSchema: z.object({ ticket_id: z.number() }), execute: async () => "无法登录数据库" }),
    assign_ticket: tool({
      inputSchema: z.object({ ticket_id: z.number(), assignee_id: z.string() }),
      execute: async () => "assigned",
    }),
  },
});
