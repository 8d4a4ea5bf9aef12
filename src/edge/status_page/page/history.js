// The server's samples of each model. The page invents none, so a tab that slept misses nothing.

const KEPT_SECONDS = 3600;
// Samples come each second. After a longer wait, the server itself stood still.
const LONGEST_SAMPLE_SECONDS = 3;

const histories = { started: null, until: 0, byModel: new Map() };

const samplesOf = (model) => histories.byModel.get(model.model) ?? [];

// Returns false if `status` was asked for from a time that no longer means anything.
function addSamples(status) {
  const askedForAll = histories.until === 0;
  if (status.started !== histories.started || status.time < histories.until) {
    Object.assign(histories, { started: status.started, until: 0, byModel: new Map() });
    if (!askedForAll) return false;
  }
  const byModel = new Map();
  for (const model of status.models) {
    const { columns, rows } = model.history;
    const added = rows.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]])));
    const kept = samplesOf(model).filter(({ time }) => time > status.time - KEPT_SECONDS);
    byModel.set(model.model, kept.concat(added));
    histories.until = Math.max(histories.until, added.at(-1)?.time ?? 0);
  }
  histories.byModel = byModel;
  return true;
}

// Those that ended in the `seconds` up to `time`.
function samplesBefore(samples, time, seconds) {
  const last = samples.findLastIndex((sample) => sample.time <= time);
  let first = last + 1;
  while (first > 0 && samples[first - 1].time > time - seconds) --first;
  return samples.slice(first, last + 1);
}

const total = (samples, column) => samples.reduce((sum, sample) => sum + sample[column], 0);
