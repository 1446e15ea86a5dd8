// The diagnosis, the pipeline, the workers and their revisions.

import { byId, draw, duration, el, number, percent, words } from "./view.js";

const lanes = [
  ["router", ["router_queue"]],
  ["prefill", ["prefill_bootstrap", "prefill_waiting", "prefill_forward", "prefill_transfer"]],
  ["decode", ["decode_prealloc", "decode_transfer", "decode_waiting", "decode_forward"]],
];
const titles = { none: "Healthy", idle: "Idle", paused: "Paused", updating: "Updating weights" };
const engineNames = { vllm: "vLLM", sglang: "SGLang" };
const historyLength = 30;
const history = new Map();

export function drawCluster(status) {
  const { diagnosis, workers, revisions = [] } = status;
  byId("diagnosis").hidden = false;
  byId("diagnosis").dataset.bottleneck = diagnosis.bottleneck;
  draw(byId("diagnosis"), diagnosis, () => diagnosisView(diagnosis));
  byId("scope").textContent = `requests in each stage now; times over ${status.scope}`;
  byId("pipeline").replaceChildren(...lanes.map((lane) => laneView(lane, status)));
  draw(byId("workers"), workers, () => workers.map(workerRow));
  byId("derived").hidden = !status.stages.some((stage) => stage.derived);
  byId("device").textContent = workers.some((worker) => worker.engine) ? "Engine" : "Device";
  document.body.classList.toggle("revisions", revisions.length > 1);
  byId("revisions-section").hidden = revisions.length === 0;
  draw(byId("revisions"), revisions, () => revisions.map(revisionRow));
}

function diagnosisView({ bottleneck, summary, remedy, evidence, warnings, notes = [] }) {
  const title = titles[bottleneck] ?? `Short of ${words(bottleneck).replace("link", "link bandwidth")}`;
  const finding = remedy ? summary.slice(0, -`: ${remedy}`.length) : summary;
  const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
  return [
    el("div", el("span.verdict", title), el("p.finding", sentence(finding)), remedy ? el("p.remedy", sentence(remedy)) : false),
    el("ul", [...evidence, ...notes].map((line) => el("li", line)), warnings.map((line) => el("li.warning", line))),
  ];
}

function laneView([role, stages], status) {
  const workers = status.workers.filter((worker) => worker.role === role);
  const count = role !== "router" && el("small", `${workers.length} ${workers.length === 1 ? "worker" : "workers"}`);
  const running = workers.reduce((sum, worker) => sum + worker.running_requests, 0);
  return el(`div.lane.card.${role}`, el("h3", role, count), el("div.stages", stages.map((stage) => {
    const queue = status.queues.find((entry) => entry.queue === stage);
    return stageView(stage, stage.endsWith("_forward") ? running : queue?.requests ?? 0, status);
  })));
}

function stageView(stage, requests, status) {
  const past = [...(history.get(stage) ?? Array(historyLength).fill(0)).slice(1), requests];
  history.set(stage, past);
  const peak = Math.max(4, ...past);
  const bars = past.map((value) => {
    const bar = el("i");
    bar.style.height = percent(value / peak);
    return bar;
  });
  const times = status.stages.find((entry) => entry.stage === stage);
  const quantile = (name) => el("span.quantile", el("small", name), times ? duration(times[`${name}_seconds`]) : "–");
  const view = el("div.stage", el("span.name", stage.split("_")[1], times?.derived && "*"), el("strong", number(requests)), el("div.spark", bars), quantile("p50"), quantile("p99"));
  view.dataset.stage = view.title = stage;
  view.classList.toggle("blamed", stage === status.diagnosis.stage);
  view.classList.toggle("empty", requests === 0);
  return view;
}

function revisionRow(revision) {
  const part = el("i.used");
  part.style.width = percent(revision.share);
  return el("tr.router",
    el("td", el("code", revision.id)),
    el("td.wraps", revision.model),
    el("td.wraps", revision.source),
    el("td.wraps", revision.weight_version ?? "–"),
    el("td.number", revision.prefill),
    el("td.number", revision.decode),
    el("td", el("div.pool", el("div.meter", part), el("small", `${Math.round(100 * revision.share)}%`))));
}

function poolView({ used, evictable, free }, unit, label) {
  const capacity = used + evictable + free;
  const part = (name, count) => {
    const view = el(`i.${name}`);
    view.style.width = percent(count / capacity);
    return view;
  };
  const meter = el("div.meter", part("used", used), part("cached", evictable));
  meter.title = `${number(used)} ${unit} used, ${number(evictable)} cached, ${number(free)} free`;
  return el("div.pool", meter, el("small", label(used, capacity)));
}

function workerRow(worker) {
  const kv = poolView(worker.kv_tokens, "tokens", (used, all) => `${Math.round((100 * used) / (all || 1))}% of ${number(all)}`);
  const slots = worker.state_slots ? poolView(worker.state_slots, "slots of recurrent state", (used, all) => `${number(used)} of ${number(all)} slots`) : false;
  const state = el("span.state", words(worker.state_detail ?? worker.state));
  state.dataset.state = worker.state_detail ?? worker.state;
  state.title = worker.problem ?? "";
  const gpu = (worker.gpus ?? []).map((card) => `${Math.round(100 * card.utilization)}% busy, ${Math.round(card.temperature_celsius)} °C`).join("; ");
  const { engine } = worker;
  const adapters = engine?.adapters ? `adapters: ${engine.adapters.join(", ")}` : "";
  const about = [engine?.url, adapters].filter(Boolean).join(", ");
  const row = el("tr",
    el("td", el("code.id", worker.id)),
    el("td", state),
    el("td.revision", el("code", worker.revision ?? "–")),
    el("td.device", engine ? `${engineNames[engine.kind] ?? engine.kind} ${engine.version}` : worker.device, " ", el("small", gpu || about)),
    el("td.number", worker.running_requests),
    el("td.number", Object.values(worker.queues ?? {}).reduce((a, b) => a + b, 0)),
    el("td", kv, slots));
  row.className = worker.role === "prefill" ? "prefill" : "decode";
  row.title = `${worker.model} on ${worker.host}, version ${worker.version}`;
  return row;
}
