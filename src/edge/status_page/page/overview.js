// The state of the server, its models and their workers. Unless `live`, none of it is known.

const RECENT_SECONDS = 60;
const GIVING_UP_IS_NEWS_SECONDS = 86400;
const TONES = { serving: "good", failed: "bad" };

// Of the server or a model. It never sounds better than /health, nor calls down what that calls up.
function verdictOf({ state, healthy, degraded }, silentSeconds) {
  if (state !== "serving") return { word: capitalized(state), tone: TONES[state] ?? "wary" };
  if (!healthy) return { word: "Unhealthy", tone: "bad" };
  if (silentSeconds) return { word: `No token for ${wholeDuration(silentSeconds)}`, tone: "wary" };
  return degraded ? { word: "Degraded", tone: "wary" } : { word: "Healthy", tone: "good" };
}

function showHealth({ word, tone }) {
  showText($("health"), word);
  $("health").className = `state ${tone}`;
  document.title = `${word} · Relight`;
}

function showNotices(texts) {
  showList($("notices"), texts.filter(Boolean), (text) => element("p", "notice", text));
}

const longestSilence = (status) => Math.max(0, ...status.models.map((model) => model.silent_seconds));

// Every model's samples count the requests of the whole server.
function refusalsNotice(status) {
  const longest = status.models.map(samplesOf).reduce((a, b) => (b.length > a.length ? b : a));
  const samples = samplesBefore(longest, status.time, RECENT_SECONDS);
  const [answered, refused, failed] = ["answered", "refused", "failed"].map((column) => total(samples, column));
  const troubles = [refused && `${refused} refused`, failed && `${failed} failed`].filter(Boolean);
  const all = plural(answered + refused + failed, "request");
  return troubles.length > 0 && `Of ${all} in the last minute: ${troubles.join(" and ")}.`;
}

function earlierRunNotice({ earlier_faults: faults, time }) {
  const last = faults.findLast((fault) => fault.gave_up && fault.time > time - GIVING_UP_IS_NEWS_SECONDS);
  return last && `An earlier run gave up after a fault on ${dateAndTime(last.time)}. ${last.gave_up}`;
}

function noticesOf(status) {
  const silence = status.state !== "serving" && longestSilence(status);
  return [
    status.detail,
    silence && `No token for ${wholeDuration(silence)}.`,
    refusalsNotice(status),
    earlierRunNotice(status),
  ];
}

function describeReload(reload) {
  if (!reload) return "";
  if (reload.state === "running") return `Reloading since ${clockTime(reload.time)}.`;
  if (reload.state === "done") return `Reloaded on ${dateAndTime(reload.time)}.`;
  return `A reload was refused on ${dateAndTime(reload.time)}. ${reload.detail}`;
}

function modelItem({ name, devices, verdict, chosen }, choose) {
  const account = element("div", "", element("p", "", element("b", "", name)), element("p", "quiet", devices));
  const state = element("span", `state ${verdict.tone}`, verdict.word);
  if (chosen === null) return element("li", "", account, state);
  const choice = Object.assign(button("", () => choose(name)), { className: "choice", ariaPressed: chosen });
  choice.append(account, state);
  return element("li", "", choice);
}

function showModels(status, chosen, live, choose) {
  const items = status.models.map((model) => ({
    name: model.model,
    devices: model.devices.join(", ") || DASH,
    verdict: live ? verdictOf(model, model.silent_seconds) : { word: DASH, tone: "" },
    chosen: status.models.length > 1 ? model === chosen : null,
  }));
  showList($("models"), items, (item) => modelItem(item, choose));
  showText($("reload"), describeReload(status.reload));
  $("reload").className = status.reload?.state === "refused" ? "wary" : "quiet";
}

function workerItem({ replica, rank, device, host, pid, epoch, state }) {
  const account = element(
    "div",
    "",
    element("p", "", element("b", "", `Replica ${replica}, rank ${rank}`), device && ` · ${device}`),
    element("p", "quiet", joined(host, pid ? `process ${pid}` : "no process", `epoch ${epoch}`)),
  );
  return element("li", "", account, element("span", `state ${TONES[state] ?? "wary"}`, capitalized(state)));
}

function showWorkers(model, live) {
  if (live && model?.workers?.length) showList($("workers"), model.workers, workerItem);
  else showList($("workers"), [DASH], (text) => element("li", "quiet", text));
}
