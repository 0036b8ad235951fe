// The first page: totals, their charts, and the table of keys.

import { chart, remember } from './chart.js';
import { card, empty, h, patch, tile } from './dom.js';
import { count, duration, keyAddress, period, plural, rate, shownKey, state } from './format.js';

const keysShown = 100;
const smoothingSeconds = 3;
const samples = [];

// recordTotals keeps the charts going whichever page is open.
export function recordTotals({ owner, totals }, at) {
  const sample = { at, since: owner.since, waiting: totals.waiting, received: totals.received, released: totals.released };
  // Each owner has counters of its own.
  const earlier = samples.filter((s) => s.since === sample.since && at - s.at > 0.5);
  const base = earlier.find((s) => at - s.at < smoothingSeconds + 0.5) ?? earlier.at(-1);
  if (base) {
    sample.in = (sample.received - base.received) / (at - base.at);
    sample.out = (sample.released - base.released) / (at - base.at);
  }
  remember(samples, sample);
}

function totalTiles(totals) {
  const flow = (perSecond) => (perSecond === undefined ? '…' : rate(perSecond, 1));
  return [
    tile('Waiting', count(totals.waiting), `on ${plural(totals.waiting_keys, 'key')}`),
    tile('In', flow(samples.at(-1).in), `${count(totals.unread)} not yet read`),
    tile('Out', flow(samples.at(-1).out), `${count(totals.released)} released`),
    tile('Oldest wait', duration(totals.oldest_wait_seconds), `${count(totals.expired)} expired`),
    tile('Delayed', count(totals.delayed), 'until their x-delay'),
    tile('Dead', count(totals.dead), totals.dead ? h('a', { href: '#/dead' }, 'See why') : 'undeliverable', totals.dead ? 'bad' : ''),
  ];
}

const columns = [['Key'], ['Waiting', 'number'], ['Delayed', 'number'], ['Limit'], ['Actual'], ['Waits on'], ['Oldest', 'number'], ['Drains in', 'number']];

function keyRow(key) {
  const limit = key.limit_per_second;
  const { text, kind } = state(key);
  const cells = [
    h('a', { href: keyAddress(key.key), class: 'key' }, shownKey(key.key)),
    count(key.waiting),
    count(key.delayed),
    limit ? [rate(limit), ' ', h('span', { class: key.limit_source === 'override' ? 'badge accent' : 'muted' }, key.limit_source)] : '–',
    [
      h('progress', { max: 1, value: limit ? Math.min(1, key.actual_per_second / limit) : 0, 'aria-label': 'Share of its limit in use' }),
      rate(key.actual_per_second, limit || key.actual_per_second),
    ],
    h('span', { class: `badge ${kind}` }, text),
    key.waiting ? duration(key.oldest_wait_seconds) : '–',
    key.waiting ? duration(key.drain_seconds) : '–',
  ];
  return h('tr', {}, cells.map((cell, i) => h('td', { 'data-label': columns[i][0], class: columns[i][1] ?? false }, cell)));
}

function keyTable(status, filter) {
  const keys = status.keys ?? [];
  if (!keys.length && filter) {
    return h('p', { class: 'empty' }, 'No waiting key contains that. ', h('a', { href: keyAddress(filter) }, `Open ${shownKey(filter)}`), ' to pause or limit it.');
  }
  if (!keys.length) return empty('Nothing is waiting. Keys appear here when they wait, or are paused, held or overridden.');
  return [
    h('table', { id: 'keys' },
      h('thead', {}, h('tr', {}, columns.map(([name, kind]) => h('th', { class: kind ?? false }, name)))),
      h('tbody', {}, keys.map(keyRow))),
    status.matched > keys.length && empty(`The largest ${count(keys.length)} of ${count(status.matched)} keys. Filter to find another.`),
  ];
}

export function overviewPage(refresh) {
  const tiles = h('div', { class: 'tiles' });
  const flow = chart('In and out', [{ field: 'in', label: 'In' }, { field: 'out', label: 'Out' }], period);
  const backlog = chart('Backlog', [{ field: 'waiting', label: 'Waiting' }]);
  const filter = h('input', { id: 'filter', type: 'search', placeholder: 'Filter keys', 'aria-label': 'Filter keys', autocapitalize: 'none', oninput: refresh });
  const table = h('div');
  return {
    title: 'Keys',
    elements: [tiles, h('div', { class: 'columns' }, flow.element, backlog.element), card('Keys', filter, table)],
    request: () => ({ filter: filter.value.trim(), limit: keysShown }),
    update(status) {
      patch(tiles, totalTiles(status.totals));
      flow.draw(samples);
      backlog.draw(samples);
      patch(table, keyTable(status, filter.value.trim()));
    },
  };
}
