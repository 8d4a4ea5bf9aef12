// Asks for /status each second, and shows the latest answer for what it is still worth.

const POLL_MS = 1000;
const PATIENCE_MS = 5000;

const main = document.querySelector("main");
const page = {
  status: null,
  answeredAt: null, // On the reader's clock, which may differ from the server's.
  failure: null, // Why the last poll brought no status.
  chosenName: null,
};

function chooseModel(name) {
  page.chosenName = name;
  show();
  $("models").querySelector("[aria-pressed=true]")?.focus();
}

function showStatus(status, live) {
  const now = status.time + (live ? 0 : (Date.now() - page.answeredAt) / 1000);
  const model = status.models.find(({ model }) => model === page.chosenName) ?? status.models[0];
  showText($("about"), joined(`version ${status.version}`, live && `up ${wholeDuration(status.uptime_seconds)}`));
  showModels(status, model, live, chooseModel);
  showFaults(status, now);
  showWorkers(model, live);
  offerPrompt(model);
  showPlots({ samples: samplesOf(model), faults: model.faults.map(({ time }) => time), to: now, live });
}

function showLogin(locked) {
  const appears = locked && $("login").hidden;
  $("login").hidden = !locked;
  if (appears) $("key").focus();
}

function show() {
  const { status, failure } = page;
  const locked = failure?.status === 401;
  // A tab that slept has no failure to tell of, and no news either.
  const live = status !== null && !failure && Date.now() - page.answeredAt < PATIENCE_MS;
  main.hidden = !status;
  if (status) showStatus(status, live);
  // What was typed stays, should the server blink meanwhile.
  if (locked || live) showLogin(locked);
  if (live) {
    showHealth(verdictOf(status, longestSilence(status)));
    showNotices(noticesOf(status));
  } else if (failure && !locked) {
    const since = page.answeredAt && `Its last answer was at ${clockTime(page.answeredAt / 1000)}.`;
    showHealth({ word: "Unreachable", tone: "bad" });
    showNotices([[failure.message, since].filter(Boolean).join(" ")]);
  } else {
    showHealth({ word: locked ? "Locked" : "Connecting", tone: "" });
    showNotices([]);
  }
}

async function askForStatus() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const status = await readJson(await call(`/status?since=${histories.until}`, { signal }));
  if (!status?.models) throw new Error("The answer is not Relight's.");
  return addSamples(status) ? status : askForStatus();
}

// An answer to an older key would lock the page again, so a key is taken up between two polls.
let typedKey = null;
let wake = () => {};

async function poll() {
  if (typedKey !== null) showText($("login-error"), keepKey(typedKey));
  typedKey = null;
  try {
    Object.assign(page, { status: await askForStatus(), answeredAt: Date.now(), failure: null });
  } catch (error) {
    page.failure = error;
    if (error.status !== 401) return;
    if (forgetKey()) showText($("login-error"), "That key is wrong.");
    Object.assign(page, { status: null, answeredAt: Date.now() });
    showText($("about"), "");
  }
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  typedKey = $("key").value;
  $("login").reset();
  wake();
};

document.addEventListener("visibilitychange", () => {
  show();
  wake();
});

for (;;) {
  await poll();
  show();
  if (typedKey !== null) continue;
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, POLL_MS);
  });
}
