// The box that sends a prompt and streams the answer.

import { authorization, byId, draw, duration, el, errorMessage } from "./view.js";

const maxTokens = 128;
let running = null;

export function setModels(models) {
  byId("model").hidden = models.length < 2;
  draw(byId("model"), models, () => models.map((name) => Object.assign(el("option", name), { value: name })));
}

function post(route, fields, signal) {
  return fetch(`v1/${route}`, {
    method: "POST",
    signal,
    headers: { "Content-Type": "application/json", ...authorization("api-key") },
    body: JSON.stringify({ model: byId("model").value || null, max_tokens: maxTokens, stream: true, return_timings: true, ...fields }),
  });
}

async function open(prompt, signal) {
  let reply = await post("chat/completions", { messages: [{ role: "user", content: prompt }] }, signal);
  if (reply.status === 400 && /no chat template/.test(await errorMessage(reply.clone()))) {
    reply = await post("completions", { prompt }, signal);
  }
  if (reply.status === 401) {
    byId("api-key").hidden = false;
    byId("api-key").focus();
  }
  if (!reply.ok) throw new Error(await errorMessage(reply));
  return reply.body.pipeThrough(new TextDecoderStream()).getReader();
}

async function* events(reader) {
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

async function ask(signal) {
  const answer = byId("answer");
  for await (const event of events(await open(byId("prompt").value, signal))) {
    if (event.error) throw new Error(event.error.message);
    const choice = event.choices?.[0];
    answer.append(choice?.text ?? (choice?.delta?.reasoning_content ?? "") + (choice?.delta?.content ?? ""));
    answer.scrollTop = answer.scrollHeight;
    if (event.timings) return `First token after ${duration(event.timings.ttft_seconds)}, last after ${duration(event.timings.e2e_seconds)}.`;
  }
  throw new Error("The answer was cut off.");
}

byId("try").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  running = new AbortController();
  if (!byId("api-key").hidden) sessionStorage.setItem("api-key", byId("api-key").value.trim());
  byId("answer").textContent = byId("answer-note").textContent = "";
  byId("send").textContent = "Stop";
  byId("answer-note").textContent = await ask(running.signal).catch((error) => (error.name === "AbortError" ? "Stopped." : error.message));
  byId("send").textContent = "Send";
  running = null;
});

byId("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("try").requestSubmit();
});
