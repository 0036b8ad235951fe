// A line chart of the last few minutes.

import { card, h, patch, svg } from './dom.js';
import { compact, duration } from './format.js';

const height = 168;
const margin = { left: 54, right: 6, top: 8, bottom: 22 };
const spans = [30, 60, 120, 300];
// Samples further apart than this, in seconds, are not joined.
const longestStep = 10;

// remember adds a sample, whose `at` is in seconds, and drops those too old to draw.
export function remember(samples, sample) {
  samples.push(sample);
  while (sample.at - samples[0].at > spans.at(-1)) samples.shift();
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

function runs(samples, field) {
  const found = [];
  for (const sample of samples.filter((s) => s[field] !== undefined)) {
    if (!found.length || sample.at - found.at(-1).at(-1).at > longestStep) found.push([]);
    found.at(-1).push(sample);
  }
  return found;
}

function plot(samples, series, width, unitFor) {
  const now = samples.at(-1)?.at ?? 0;
  const span = spans.find((s) => s + 2 >= now - (samples[0]?.at ?? 0)) ?? spans.at(-1);
  const visible = samples.filter((s) => now - s.at <= span);
  const highest = Math.max(0, ...series.flatMap(({ field }) => visible.map((s) => s[field] ?? 0)));
  const [scale, unit] = unitFor(highest || 1);
  const top = roundUp(Math.max(highest * scale * 1.05, 2)) / scale;
  const x = (age) => (width - margin.right - (age / span) * (width - margin.left - margin.right)).toFixed(1);
  const y = (value) => (height - margin.bottom - (value / top) * (height - margin.top - margin.bottom)).toFixed(1);

  const grid = [0, top / 2, top].flatMap((value) => [
    svg('line', { class: 'grid', x1: x(span), x2: x(0), y1: y(value), y2: y(value) }),
    svg('text', { x: margin.left - 8, y: y(value), dy: 4, 'text-anchor': 'end' }, value ? compact(value * scale) + unit : '0'),
  ]);
  const times = [[span, 'start'], [span / 2, 'middle'], [0, 'end']].map(([age, anchor]) =>
    svg('text', { x: x(age), y: height - 4, 'text-anchor': anchor }, age ? `${duration(age)} ago` : 'now'));
  const lines = series.flatMap(({ field }) => runs(visible, field).flatMap((run) => {
    const path = `M${run.map((s) => `${x(now - s.at)},${y(s[field])}`).join('L')}`;
    return [
      svg('path', { class: `area ${field}`, d: `${path}V${y(0)}H${x(now - run[0].at)}Z` }),
      svg('path', { class: `line ${field}`, d: path }),
    ];
  }));
  return [...grid, ...times, ...lines];
}

// chart draws the given fields of samples. A field's name is also its CSS class.
// unitFor gives the axis its factor and suffix, from the highest value.
export function chart(title, series, unitFor = () => [1, '']) {
  const drawing = svg('svg', { class: 'chart', height, role: 'img', 'aria-label': title });
  const legend = h('div', { class: 'legend' }, series.map(({ field, label }) => h('span', { class: field }, label)));
  return {
    element: card(title, legend, drawing),
    draw: (samples) => patch(drawing, plot(samples, series, drawing.clientWidth, unitFor)),
  };
}
