// Draws what report/history/charts.py describes: a chart for each case, implementation and timer.
// A point is [the run's number, its time, the factor from that to either end of its interval].
const home = document.currentScript.previousElementSibling;
const { runs, pinned, charts } = JSON.parse(home.dataset.charts);
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [330, 150, 46, 322, 8, 116];
const MIN_RANGE = 1.2; // or noise would fill a chart
const MAX_DOTS = 60;

const add = (parent, tag, properties = {}) =>
  parent.appendChild(Object.assign(document.createElement(tag), properties));

function shape(svg, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return svg.appendChild(element);
}

const number = (us) => us.toLocaleString("en", { minimumSignificantDigits: 3, maximumSignificantDigits: us < 1000 ? 3 : 4 });
const x = (run) => LEFT + ((run + 0.5) / runs.length) * (RIGHT - LEFT);

function draw(parent, chart) {
  const figure = add(parent, "figure");
  add(figure, "b", { textContent: chart.impl });
  const svg = shape(figure, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
  const caption = add(figure, "figcaption");

  const points = chart.lines.flat();
  const times = points.map(([, us]) => us);
  const [least, most] = [Math.min(...times), Math.max(...times)];
  const middle = Math.sqrt(least * most);
  const range = Math.max((most / least) ** 1.3, MIN_RANGE);
  const y = (us) => {
    const height = 0.5 + Math.log(us / middle) / Math.log(range);
    return BOTTOM - Math.min(Math.max(height, 0), 1) * (BOTTOM - TOP);
  };
  const upright = (run, kind) =>
    shape(svg, "line", { x1: x(run), x2: x(run), y1: TOP, y2: BOTTOM, class: kind });

  for (const power of [-0.5, 0, 0.5]) {
    const us = middle * range ** power;
    shape(svg, "line", { x1: LEFT, x2: RIGHT, y1: y(us), y2: y(us), class: "grid" });
    shape(svg, "text", { x: LEFT - 4, y: y(us) + 3, "text-anchor": "end" }, number(us));
  }
  for (const [run, at, anchor] of [[runs[0], LEFT, "start"], [runs.at(-1), RIGHT, "end"]]) {
    shape(svg, "text", { x: at, y: BOTTOM + 15, "text-anchor": anchor }, run.date);
    shape(svg, "text", { x: at, y: BOTTOM + 28, "text-anchor": anchor }, run.version);
  }
  chart.steps.forEach((run) => upright(run, "step"));
  upright(pinned, "pinned");
  for (const line of chart.lines) {
    const along = (power) => line.map(([run, us, spread]) => `${x(run)},${y(us * spread ** power)}`);
    shape(svg, "polygon", { points: [...along(1), ...along(-1).reverse()].join(" ") });
    shape(svg, "polyline", { points: along(0).join(" ") });
    if (line.length <= MAX_DOTS)
      for (const [run, us] of line) shape(svg, "circle", { cx: x(run), cy: y(us), r: 2 });
  }

  const cursor = shape(svg, "circle", { r: 4, class: "cursor" });
  const showNearest = (at) => {
    const distance = ([run]) => Math.abs(x(run) - at);
    const [run, us, spread] = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    cursor.setAttribute("cx", x(run));
    cursor.setAttribute("cy", y(us));
    const interval = `${number(us / spread)}–${number(us * spread)}`;
    caption.textContent = `${number(us)} µs (${interval}) on ${runs[run].name}`;
  };
  svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    showNearest(((event.clientX - box.left) / box.width) * WIDTH);
  };
  svg.onpointerleave = () => showNearest(RIGHT);
  showNearest(RIGHT);
}

const distinct = (list, field) => [...new Set(list.map((chart) => chart[field]))];
const choice = add(add(home, "label", { textContent: "Timer " }), "select");
const cases = add(home, "div");
for (const timer of distinct(charts, "timer")) add(choice, "option", { textContent: timer });
// It opens on the timer that has most steps.
const stepsOf = (timer) => charts.flatMap((one) => (one.timer === timer ? one.steps : [])).length;
choice.value = distinct(charts, "timer").reduce((a, b) => (stepsOf(b) > stepsOf(a) ? b : a));
choice.onchange = () => {
  const shown = charts.filter((chart) => chart.timer === choice.value);
  cases.replaceChildren();
  for (const name of distinct(shown, "case")) {
    add(cases, "h3", { textContent: name });
    const row = add(cases, "div", { className: "row" });
    for (const chart of shown) if (chart.case === name) draw(row, chart);
  }
};
choice.onchange();
