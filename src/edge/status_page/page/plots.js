// The plots. A series is a function of a few neighbouring samples; null is a gap.

const SPANS = { "5 min": 300, "15 min": 900, "1 h": 3600 };
// A line has a point for each sample. The figures above it are steadier.
const FIGURE_SECONDS = 5;

const mean = (sum, per) => (samples) => (total(samples, per) > 0 ? total(samples, sum) / total(samples, per) : null);
const rate = (column) => mean(column, "seconds");
const level = (column) => (samples) => samples.at(-1)?.[column] ?? null;
// While tokens are overdue, the gaps that did end say nothing of the present.
const unlessSilent = (measure) => (samples) => (samples.at(-1)?.silent_seconds ? null : measure(samples));

const linear = (least) => ({ range: (_, low, high) => [0, Math.max(least, 1.1 * high)] });
// A first token can take a thousand times as long as the next.
const logarithmic = {
  distr: 3,
  range: (_, low, high) => uPlot.rangeLog(Math.min(low || 1, 0.01), high || 1, 10, true),
};

const PLOTS = [
  { title: "Output", format: count, scale: linear(10), series: { "tokens/s": rate("generated_tokens") } },
  {
    title: "Latency",
    format: duration,
    scale: logarithmic,
    series: {
      "between tokens": unlessSilent(mean("seconds_between_tokens", "token_gaps")),
      "to first token": unlessSilent(mean("seconds_to_first_tokens", "first_tokens")),
    },
  },
  {
    title: "Requests to the server",
    format: count,
    scale: linear(1),
    series: { "answered/s": rate("answered"), "refused/s": rate("refused"), "failed/s": rate("failed") },
  },
  { title: "Prompts", format: count, scale: linear(10), series: { "tokens/s": rate("prompt_tokens") } },
  { title: "Queue", format: count, scale: linear(4), series: { running: level("running"), waiting: level("waiting") } },
  { title: "KV cache", format: percent, scale: linear(0.01), series: { "in use": level("kv_usage") } },
];

const SERIES_TONES = ["first", "second", "bad"];
const VALUE_STEPS = [-3, -2, -1, 0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => Number(`${n}e${power}`)));

// What every plot shows. `span` is null until the reader chooses, and `pointed` until they point.
const view = { samples: [], faults: [], from: 0, to: 1, live: false, span: null, pointed: null };

const color = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function powersOfTen(_plot, _axis, low, high) {
  return [0.0001, 0.001, 0.01, 0.1, 1, 10, 100, 1000].filter((mark) => low <= mark && mark <= high);
}

// A value between two gaps has no line to show it.
function lonely(column) {
  const isGap = (i) => (column[i] ?? null) === null;
  return [...column.keys()].filter((i) => !isGap(i) && isGap(i - 1) && isGap(i + 1));
}

function plotOptions({ format, scale, series }) {
  const axis = { stroke: color("quiet"), ticks: { show: false }, font: "11px system-ui" };
  const line = (_, i) => ({
    stroke: color(SERIES_TONES[i]),
    width: 1.5,
    points: { show: false, size: 4, fill: color(SERIES_TONES[i]), filter: (plot) => lonely(plot.data[i + 1]) },
  });
  return {
    width: 0,
    height: 0,
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { range: () => [view.from, view.to] }, y: scale },
    axes: [
      {
        ...axis,
        size: 20,
        space: 56,
        incrs: [60, 120, 300, 600, 900, 1800],
        grid: { show: false },
        values: (_, marks) => marks.map(minuteOf),
      },
      {
        ...axis,
        size: 48,
        space: 24,
        incrs: VALUE_STEPS,
        ...(scale.distr && { splits: powersOfTen, filter: (_, marks) => marks }),
        grid: { stroke: color("line"), width: 1 },
        values: (_, marks) => marks.map(format),
      },
    ],
    series: [{}, ...Object.values(series).map(line)],
  };
}

function columnsOf(measures) {
  const points = view.samples
    .filter((sample) => sample.time >= view.from)
    .map((sample) => [sample.time, sample.seconds > LONGEST_SAMPLE_SECONDS ? [] : [sample]]);
  return [points.map(([time]) => time), ...measures.map((measure) => points.map(([, samples]) => measure(samples)))];
}

// The samples behind the figures: the one that is pointed at, or else the latest.
function samplesInFocus() {
  if (view.pointed !== null) return samplesBefore(view.samples, view.pointed + 0.5, LONGEST_SAMPLE_SECONDS).slice(-1);
  return view.live ? samplesBefore(view.samples, view.to, FIGURE_SECONDS) : [];
}

function rule(className, time) {
  const node = element("div", `rule ${className}`);
  node.style.left = `${(100 * (time - view.from)) / (view.to - view.from)}%`;
  return node;
}

function followPointer(plot) {
  const point = (time) => {
    view.pointed = time;
    for (const each of plots) each.showFocus();
  };
  plot.over.onpointerdown = plot.over.onpointermove = ({ clientX }) => {
    const { left, width } = plot.over.getBoundingClientRect();
    point(view.from + (view.to - view.from) * Math.min(Math.max((clientX - left) / width, 0), 1));
  };
  // A finger hides what it points at, so its choice lasts until it touches something else.
  plot.over.onpointerleave = ({ pointerType }) => pointerType === "mouse" && point(null);
  document.addEventListener("pointerdown", ({ target }) => target.closest(".u-over") || point(null));
}

function addPlot(design) {
  const measures = Object.values(design.series);
  const values = measures.map(() => element("b", "", DASH));
  const figures = Object.keys(design.series).map((label, i) =>
    element("p", SERIES_TONES[i], values[i], element("span", "", label)),
  );
  const moment = element("span", "moment quiet");
  const area = element("div", "plot");
  const heading = element("div", "row spread", element("h2", "", design.title), moment);
  $("plots").append(element("section", "card", heading, element("div", "figures", ...figures), area));

  const plot = new uPlot(plotOptions(design), columnsOf(measures), area);
  new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: area.clientHeight })).observe(area);
  const [marks, pointer] = [element("div", ""), element("div", "")];
  plot.over.append(marks, pointer);
  followPointer(plot);

  function showFocus() {
    const samples = samplesInFocus();
    measures.forEach((measure, i) => {
      const value = measure(samples);
      showText(values[i], value === null ? DASH : design.format(value));
    });
    const isPointed = view.pointed !== null;
    showText(moment, isPointed ? clockTime(samples[0]?.time ?? view.pointed) : "");
    pointer.replaceChildren(...(isPointed ? [rule("pointer", view.pointed)] : []));
  }

  function show() {
    plot.setData(columnsOf(measures));
    marks.replaceChildren(...view.faults.filter((time) => time >= view.from).map((time) => rule("fault", time)));
    showFocus();
  }

  return { show, showFocus };
}

const plots = PLOTS.map(addPlot);

// Whoever was paged wants to see the latest fault, however long they took.
function fittingSpan() {
  const faultAge = view.to - Math.max(...view.faults);
  const span = Object.values(SPANS).find((seconds) => seconds > faultAge + 30) ?? SPANS["5 min"];
  const minutesKnown = Math.ceil((view.to - (view.samples[0]?.time ?? view.to)) / 60);
  return Math.min(span, 60 * Math.max(minutesKnown, 1));
}

function showPlots(changes) {
  Object.assign(view, changes);
  const span = view.span ?? fittingSpan();
  view.from = view.to - span;
  if (view.pointed !== null && view.pointed < view.from) view.pointed = null;
  for (const choice of $("spans").children) choice.ariaPressed = SPANS[choice.textContent] === span;
  showText($("period"), `${secondOf(view.from)} to ${clockTime(view.to)}`);
  for (const plot of plots) plot.show();
}

for (const [label, span] of Object.entries(SPANS)) $("spans").append(button(label, () => showPlots({ span })));
