// The waterfall: a line for each request, which opens into a line for each of its stages.

import { byId, draw, duration, el, number, percent, words } from "./view.js";

const tones = {
  tokenize: "router", router_queue: "queue", grammar: "router",
  prefill_bootstrap: "pages", prefill_waiting: "queue", prefill_forward: "prefill", prefill_transfer: "link",
  decode_prealloc: "pages", decode_transfer: "pending", decode_waiting: "queue", decode_forward: "decode",
  retracted: "fault", failover: "fault", paused: "held", slow_client: "held",
};
const legend = { queue: "queue", pages: "reserving pages", prefill: "prefill", link: "transfer", pending: "awaiting KV", decode: "decode", fault: "retracted, failover", held: "paused, unread" };

const chosen = { list: "recent", scale: "whole" };
const opened = new Set();
let latest = { running: [], recent: [], slowest: [], failed: [], refused: [] };
let pinned = null;

export function drawRequests(requests = latest) {
  latest = requests;
  // Lines stay still while one is open, or it would scroll away as it is read.
  const shown = pinned ?? requests[chosen.list];
  draw(byId("requests"), [shown, chosen, [...opened]], () => {
    if (shown.length === 0) return el("p.nothing", `No ${chosen.list} requests.`);
    const span = Math.max(1e-3, ...shown.map((r) => (chosen.scale === "first" && r.ttft_seconds * 1.1) || r.e2e_seconds));
    return [heading(span), ...shown.flatMap((request) => requestView(request, span, shown))];
  });
}

function heading(span) {
  const ticks = [0, 0.25, 0.5, 0.75].map((at) => el("span", at ? duration(at * span) : "0"));
  return el("div.line.heading", el("span", "Request"), ["In", "Out", "TTFT", "Total"].map((name) => el("span.number", name)), el("div.axis", ticks));
}

function remarks(stage) {
  return [stage.waited_for && `for ${words(stage.waited_for)}`, stage.derived && "derived"].filter(Boolean).join(", ");
}

function bar(stage, span) {
  const view = el(`i.bar.${tones[stage.stage] ?? "router"}`);
  view.style.left = percent(stage.start_seconds / span);
  view.style.width = percent(stage.seconds / span);
  view.hidden = stage.start_seconds > span;
  view.title = `${stage.stage}: ${duration(stage.seconds)}${remarks(stage) && `, ${remarks(stage)}`}`;
  view.classList.toggle("derived", Boolean(stage.derived));
  view.dataset.role = stage.role;
  return view;
}

function requestView(request, span, shown) {
  const key = `${request.id} ${request.arrived}`;
  const firstToken = el("i.first-token");
  firstToken.style.left = percent(request.ttft_seconds / span);
  firstToken.hidden = !request.ttft_seconds;
  const line = el("button.line",
    el("code.id",
      request.outcome !== "finished" && el("span.outcome", request.outcome),
      [request.tenant, request.service_tier, request.adapter, request.forwarded && "forwarded"].filter(Boolean).map((text) => el("span.label", text)),
      request.id),
    el("span.number", number(request.prompt_tokens)),
    el("span.number", number(request.completion_tokens)),
    el("span.number", request.ttft_seconds ? duration(request.ttft_seconds) : "–"),
    el("span.number", duration(request.e2e_seconds)),
    el("div.track", (request.stages ?? []).map((stage) => bar(stage, span)), firstToken));
  line.dataset.outcome = request.outcome;
  line.setAttribute("aria-expanded", opened.has(key));
  line.addEventListener("click", () => {
    if (!opened.delete(key)) opened.add(key);
    pinned = opened.size > 0 ? shown : null;
    drawRequests();
    byId("requests").querySelectorAll("button.line")[shown.indexOf(request)]?.focus();
  });
  return opened.has(key) ? [line, details(request, span)] : [line];
}

function details(request, span) {
  const facts = [
    request.error,
    request.tenant && `team ${request.tenant}`,
    request.adapter && `adapter ${request.adapter}`,
    request.forwarded && `forwarded as it came: ${request.forwarded}`,
    request.cached_tokens > 0 && `${number(request.cached_tokens)} prompt tokens cached`,
    request.transfer_bytes > 0 && `${(request.transfer_bytes / 2 ** 20).toFixed(1)} MB of KV moved in ${duration(request.transfer_seconds ?? 0)}`,
    request.predicted_ttft_seconds > 0 && `predicted TTFT ${duration(request.predicted_ttft_seconds)}`,
    request.placement_reason && `placement: ${words(request.placement_reason)}`,
    request.attempts > 1 && `${request.attempts} attempts`,
    request.trace_id && `trace ${request.trace_id}`,
    "the list is paused",
  ];
  const stages = (request.stages ?? []).map((stage) => {
    const line = el("div.line",
      el("span.what", stage.stage, " ", el("small", remarks(stage))),
      el("span.number", duration(stage.seconds)),
      el("div.track", bar(stage, span)));
    line.title = `${stage.worker}, attempt ${stage.attempt}`;
    return line;
  });
  return el("div.details", stages, el("p", facts.filter(Boolean).join(" · ")));
}

function choices(id, setting, options) {
  const buttons = Object.entries(options).map(([value, label]) => {
    const button = el("button", label);
    button.setAttribute("aria-pressed", value === chosen[setting]);
    button.addEventListener("click", () => {
      chosen[setting] = value;
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      if (setting === "list") {
        opened.clear();
        pinned = null;
      }
      drawRequests();
    });
    return button;
  });
  byId(id).append(...buttons);
}

choices("lists", "list", { recent: "Recent", running: "Running", slowest: "Slowest", failed: "Failed", refused: "Refused" });
choices("scales", "scale", { whole: "Whole request", first: "To first token" });
byId("legend").append(...Object.entries(legend).map(([tone, label]) => el("span", el(`i.${tone}`), label)));
