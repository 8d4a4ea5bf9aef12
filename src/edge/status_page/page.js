// Whatever the server or the model says reaches the page as text nodes, never as markup.

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 5000;
const PLOTTED_SECONDS = 300;
const AVERAGED_POLLS = 5;
const REPLY_TOKENS = 512;

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// The server

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(path, options = {}) {
  const key = sessionStorage.getItem("relight-key");
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const root = location.origin + location.pathname.replace(/\/$/, "");
  const reply = await fetch(root + path, { headers, cache: "no-store", ...options });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new Refusal(reply.status, body?.error?.message ?? `The server answered ${reply.status}.`);
}

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The connection closed before the reply ended.");
}

// Words and numbers

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = (value) => compact.format(value);
const percent = (value) => `${count(100 * value)}%`;
const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1).replaceAll("_", " ");

function duration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

// Plots. A series is a function of the latest status and an earlier one; null is a gap.

const ratio = (total, per) => (now, before) =>
  before && now[per] > before[per] ? (now[total] - before[total]) / (now[per] - before[per]) : null;

const linear = (least) => ({ range: (_, low, high) => [0, Math.max(least, 1.1 * high)] });
const TICK_STEPS = [-3, -2, -1, 0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => Number(`${n}e${power}`)));

const PLOTS = [
  {
    title: "Throughput",
    format: count,
    scale: linear(10),
    series: {
      "output tokens/s": ratio("generated_tokens", "uptime_seconds"),
      "prompt tokens/s": ratio("prompt_tokens", "uptime_seconds"),
    },
  },
  {
    title: "Latency",
    format: duration,
    // Logarithmic: a first token can take a thousand times as long as the next.
    scale: { distr: 3, range: (_, low, high) => uPlot.rangeLog(Math.min(low || 1, 0.01), high || 1, 10, true) },
    series: {
      "between tokens": ratio("seconds_between_tokens", "token_gaps"),
      "to first token": ratio("seconds_to_first_tokens", "first_tokens"),
    },
  },
  {
    title: "Queue",
    format: count,
    scale: linear(4),
    series: { running: (now) => now.running, waiting: (now) => now.waiting },
  },
  { title: "KV cache", format: percent, scale: linear(0.01), series: { "in use": (now) => now.kv_usage } },
];

// Returns the function that adds a status to the plot.
function addPlot({ title, format, scale, series }) {
  const tones = ["first", "second"];
  const color = (name) => () => getComputedStyle(main).getPropertyValue(`--${name}`);
  const values = Object.keys(series).map(() => element("b", "", "–"));
  const figures = Object.keys(series).map((label, i) =>
    element("p", tones[i], values[i], element("span", "", label)),
  );
  const area = element("div", "plot");
  $("plots").append(
    element("section", "card", element("h2", "", title), element("div", "figures", ...figures), area),
  );

  const data = [[], ...values.map(() => [])];
  const axis = { stroke: color("quiet"), ticks: { show: false }, font: "11px system-ui" };
  const plot = new uPlot(
    {
      width: 0,
      height: 0,
      padding: [8, 12, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { time: false, range: (_, oldest) => [Math.min(-60, 60 * Math.floor(oldest / 60)), 0] },
        y: scale,
      },
      axes: [
        {
          ...axis,
          size: 20,
          grid: { show: false },
          splits: (_, axis, oldest) => [oldest, 0],
          values: (_, marks) => marks.map((mark) => (mark ? `${-mark / 60} min ago` : "now")),
        },
        {
          ...axis,
          size: 48,
          space: 24,
          incrs: TICK_STEPS,
          ...(scale.distr && { splits: powersOfTen, filter: (_, marks) => marks }),
          grid: { stroke: color("line"), width: 1 },
          values: (_, marks) => marks.map(format),
        },
      ],
      series: [
        {},
        ...values.map((_, i) => ({
          stroke: color(tones[i]),
          width: 1.5,
          // A value between two gaps has no line to show it.
          points: { show: false, size: 4, fill: color(tones[i]), filter: () => lonely(data[i + 1]) },
        })),
      ],
    },
    data,
    area,
  );
  new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: area.clientHeight })).observe(area);

  return (now, before) => {
    const time = performance.now() / 1000;
    data[0].push(time);
    Object.values(series).forEach((measure, i) => data[i + 1].push(now && measure(now, before)));
    while (data[0][0] < time - PLOTTED_SECONDS) data.forEach((column) => column.shift());
    values.forEach((node, i) => {
      const latest = data[i + 1].findLast((value) => value !== null);
      node.textContent = now && latest !== undefined ? format(latest) : "–";
    });
    plot.setData([data[0].map((then) => then - time), ...data.slice(1)]);
  };
}

function powersOfTen(_plot, _axis, low, high) {
  return [0.001, 0.01, 0.1, 1, 10, 100, 1000].filter((mark) => low <= mark && mark <= high);
}

function lonely(column) {
  const isGap = (i) => (column[i] ?? null) === null;
  return [...column.keys()].filter((i) => !isGap(i) && isGap(i - 1) && isGap(i + 1));
}

// Health, workers and faults

const TONES = { serving: "good", failed: "bad" };
const toneOf = (state) => TONES[state] ?? "wary";

function showHealth(word, tone, detail) {
  if ($("health").textContent !== word) $("health").textContent = word;
  $("health").className = `state ${tone}`;
  $("detail").textContent = detail ?? "";
  $("detail").hidden = !detail;
  document.title = `${word} · Relight`;
}

function workerItem({ replica, rank, device, host, pid, epoch, state }) {
  const account = element(
    "div",
    "",
    element("p", "", element("b", "", `Replica ${replica}, rank ${rank}`), ` · ${device}`),
    element("p", "quiet", `${host} · process ${pid} · epoch ${epoch}`),
  );
  return element("li", "", account, element("span", `state ${toneOf(state)}`, capitalized(state)));
}

function faultItem(fault) {
  const time = new Date(1000 * fault.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const pause = fault.pause_seconds === null ? "not yet recovered" : `paused ${duration(fault.pause_seconds)}`;
  const account = element(
    "div",
    "",
    element("p", "", element("b", "", capitalized(fault.cause)), ` · ${pause} · ${plural(fault.requests, "request")} waited`),
    element("p", "", fault.detail),
    element("p", "quiet", `${time} · replica ${fault.replica}, rank ${fault.rank}`),
    element("p", "quiet", fault.crash_report_file ?? ""),
  );
  const button = Object.assign(element("button", "", "Crash report"), { type: "button" });
  button.onclick = () => saveReport(fault).catch((error) => account.append(element("p", "error", error.message)));
  return element("li", "", account, button);
}

// A plain link could not carry the API key.
async function saveReport({ id }) {
  const href = URL.createObjectURL(await (await call(`/status/faults/${id}`)).blob());
  Object.assign(element("a", ""), { href, download: `relight-crash-${id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Only on a change, so that focus and selection last.
const shownLists = new Map();
function showList(id, items, render) {
  const text = JSON.stringify(items);
  if (shownLists.get(id) !== text) $(id).replaceChildren(...items.map(render));
  shownLists.set(id, text);
}

function showStatus(status) {
  if (status.state !== "serving") showHealth(capitalized(status.state), toneOf(status.state), status.detail);
  else if (status.degraded) showHealth("Degraded", "wary", status.detail);
  else showHealth("Healthy", "good", status.detail);
  $("about").textContent = `${status.model} · version ${status.version} · up ${duration(status.uptime_seconds)}`;
  showList("workers", status.workers, workerItem);
  showList("faults", status.faults.toReversed(), faultItem);
  $("no-faults").hidden = status.faults.length > 0;
  $("try").hidden = !status.generates;
  $("login").hidden = true;
  main.hidden = false;
  main.classList.remove("stale");
}

// Polling

const plots = PLOTS.map(addPlot);
let latest = null;
let recent = [];

async function poll() {
  try {
    latest = await (await call("/status", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).json();
    showStatus(latest);
  } catch (error) {
    latest = null;
    if (error.status === 401) return askForKey();
    showHealth("Unreachable", "bad", error instanceof Refusal ? error.message : "The server does not answer.");
    main.classList.add("stale");
  }
  if (!latest) recent = [];
  for (const add of plots) add(latest, recent[0]);
  if (latest) recent = [...recent, latest].slice(-AVERAGED_POLLS);
  setTimeout(poll, POLL_MS);
}

function askForKey() {
  $("login-error").textContent = sessionStorage.getItem("relight-key") ? "That key is wrong." : "";
  sessionStorage.removeItem("relight-key");
  showHealth("Locked", "");
  main.hidden = true;
  $("login").hidden = false;
  $("key").focus();
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  // A header holds bytes, one to a character.
  sessionStorage.setItem("relight-key", String.fromCharCode(...new TextEncoder().encode($("key").value.trim())));
  $("login").reset();
  $("login").hidden = true;
  poll();
};

// Trying a prompt

async function generate(content, signal) {
  const chats = latest?.chats ?? true;
  const body = JSON.stringify({
    ...(chats ? { messages: [{ role: "user", content }] } : { prompt: content }),
    max_tokens: Math.min(REPLY_TOKENS, latest?.max_model_len || REPLY_TOKENS),
    stream: true,
    stream_options: { include_usage: true },
  });
  const start = performance.now();
  const reply = await call(chats ? "/v1/chat/completions" : "/v1/completions", { method: "POST", body, signal });
  let ending = "";
  for await (const { choices: [choice], usage } of events(reply)) {
    if (choice?.delta?.reasoning) $("reasoning").append(choice.delta.reasoning);
    const text = choice?.delta?.content ?? choice?.text;
    if (text) $("reply").append(text);
    if (choice?.finish_reason === "length") ending = ", cut at the limit";
    if (usage) {
      const seconds = (performance.now() - start) / 1000;
      $("timing").textContent = `${plural(usage.completion_tokens, "token")} in ${duration(seconds)}${ending}`;
    }
  }
}

$("try").onsubmit = async (event) => {
  event.preventDefault();
  const request = new AbortController();
  for (const id of ["reasoning", "reply", "reply-error", "timing"]) $(id).replaceChildren();
  $("stop").onclick = () => request.abort();
  $("stop").hidden = false;
  $("send").disabled = true;
  try {
    await generate($("prompt").value, request.signal);
  } catch (error) {
    if (!request.signal.aborted) $("reply-error").textContent = error.message;
  }
  $("stop").hidden = true;
  $("send").disabled = false;
};

$("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("send").click();
};

poll();
