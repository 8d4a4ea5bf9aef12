// Faults: a few words of the latest on the first screen, and all that the server keeps below.

const LATEST_FAULTS = 3;

// Of every model, the latest first.
function faultsOf(status) {
  const named = (model) => (status.models.length > 1 ? model.model : null);
  return status.models
    .flatMap((model) => model.faults.map((fault) => ({ ...fault, model: named(model) })))
    .sort((a, b) => b.time - a.time);
}

const faultTitle = ({ process, cause }) => `${capitalized(process)}: ${cause.replaceAll("_", " ")}`;

const pauseOf = ({ pause_seconds: pause }) => (pause === null ? "not yet recovered" : `paused ${duration(pause)}`);

const faultEffect = (fault) =>
  fault.earlier ? "before this start" : joined(pauseOf(fault), `${plural(fault.requests, "request")} waited`);

function briefFaultItem(fault) {
  return element(
    "li",
    "",
    element("p", "", element("b", "", faultTitle(fault)), ` · ${pauseOf(fault)}`),
    element("p", "quiet", secondOf(fault.time)),
  );
}

// A plain link could not carry the API key.
async function saveReport({ id }) {
  const href = URL.createObjectURL(await (await call(`/status/faults/${encodeURIComponent(id)}`)).blob());
  Object.assign(element("a", ""), { href, download: `relight-crash-${id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function faultItem(fault) {
  const place = fault.process === "worker" && `replica ${fault.replica}, rank ${fault.rank}`;
  const failure = element("p", "error");
  const item = element(
    "li",
    "fault",
    element("p", "", element("b", "", faultTitle(fault)), ` · ${faultEffect(fault)}`),
    element("p", "", fault.detail),
    element("p", "bad", fault.gave_up ? `The server then gave up. ${fault.gave_up}` : ""),
    element("p", "quiet", joined(dateAndTime(fault.time), fault.model, place)),
    element("p", "quiet", fault.crash_report_file ?? ""),
    failure,
  );
  const save = () => saveReport(fault).catch((error) => showText(failure, error.message));
  if (fault.has_report) item.append(button("Crash report", save));
  return item;
}

function showFaults(status, now) {
  const faults = faultsOf(status);
  const seen = status.models.reduce((sum, model) => sum + model.faults_total, 0);
  const earlier = status.earlier_faults.toReversed().map((fault) => ({ ...fault, earlier: true }));
  const summary = seen
    ? `${plural(seen, "fault")} since the start, the latest ${wholeDuration(now - faults[0].time)} ago.`
    : "None since the start.";
  showText($("fault-count"), summary);
  $("fault-count").className = seen ? "wary" : "quiet";
  showList($("latest-faults"), faults.slice(0, LATEST_FAULTS), briefFaultItem);
  showList($("faults"), [...faults, ...earlier], faultItem);
  $("all-faults").hidden = seen + earlier.length === 0;
  showText($("faults-cut"), seen > faults.length ? `These are the latest ${faults.length} of ${seen} since the start.` : "");
}
