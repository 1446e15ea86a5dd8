import { drawCluster } from "./cluster.js";
import { setModels } from "./prompt.js";
import { drawRequests } from "./requests.js";
import { authorization, byId, errorMessage } from "./view.js";

const refreshMilliseconds = 1000;

function setConnection(state) {
  byId("connection").textContent = document.body.dataset.connection = state;
  byId("unlock").hidden = state !== "locked";
}

async function refresh() {
  const reply = await fetch("admin/status", { headers: authorization("admin-key"), signal: AbortSignal.timeout(10_000) });
  if (reply.status === 401 || reply.status === 403) {
    byId("unlock-reason").textContent = await errorMessage(reply);
    return "locked";
  }
  if (!reply.ok) return "unreachable";
  const status = await reply.json();
  const models = [...new Set(status.workers.map((worker) => worker.model))];
  byId("models").textContent = models.join(", ");
  setModels(models);
  drawCluster(status);
  drawRequests(status.requests);
  return "live";
}

// A locked page stops asking until it is given a key.
async function poll() {
  const state = await refresh().catch(() => "unreachable");
  setConnection(state);
  if (state !== "locked") setTimeout(poll, refreshMilliseconds);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = byId("admin-key").value.trim();
  if (!/^[ -~]*$/.test(key)) {
    byId("unlock-reason").textContent = "A browser can send only a key of plain ASCII.";
    return;
  }
  sessionStorage.setItem("admin-key", key);
  setConnection("connecting");
  poll();
});

poll();
