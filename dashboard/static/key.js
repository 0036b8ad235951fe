// One key: its rate against its limit, the controls that steer it, and its messages.

import { call } from './api.js';
import { chart, remember } from './chart.js';
import { action, card, confirmed, empty, h, patch, setText, tile } from './dom.js';
import { count, duration, period, plural, rate, shown, shownKey, state } from './format.js';
import { messageRow } from './messages.js';

const minute = 60e9;
const pauses = [['No end', 0], ['1 minute', minute], ['10 minutes', 10 * minute], ['1 hour', 60 * minute], ['1 day', 1440 * minute]];
const idle = { waiting: 0, delayed: 0, limit_per_second: 0, actual_per_second: 0, oldest_wait_seconds: 0, drain_seconds: 0 };

function keyTiles(key) {
  const limit = key.limit_per_second;
  return [
    tile('Waiting', count(key.waiting), 'messages'),
    tile('Delayed', count(key.delayed), 'until their x-delay'),
    tile('Limit', limit ? rate(limit) : '–', limit ? `${key.limit_source}, burst ${count(key.burst)}` : 'none of its own known'),
    tile('Actual', rate(key.actual_per_second, limit || key.actual_per_second), 'messages released'),
    tile('Oldest wait', key.waiting ? duration(key.oldest_wait_seconds) : '–', 'since it was read'),
    tile('Drains in', key.waiting ? duration(key.drain_seconds) : '–', 'if no more arrive'),
  ];
}

const purgeable = (key) => key.waiting + key.delayed;

// confirmPurge asks by count. The owner discards all that wait when it gets the command,
// so it asks again if more have arrived than were confirmed.
async function confirmPurge(key, seen) {
  const warning = 'This cannot be undone.';
  const delayed = seen.delayed ? ` That includes ${plural(seen.delayed, 'delayed message')}.` : '';
  const which = `The backlog of the key ${shownKey(key)}, ${plural(purgeable(seen), 'message')}, is discarded.${delayed}`;
  if (!(await confirmed('Purge', `${which} ${warning}`))) return false;
  const now = purgeable((await call('status', { key })).status.keys[0] ?? idle);
  const grown = `The backlog has grown from ${count(purgeable(seen))} to ${plural(now, 'message')}. All are discarded, with any that arrive before you confirm.`;
  return now <= purgeable(seen) || confirmed('Purge all', `${grown} ${warning}`);
}

function controls(key, refresh, latest) {
  // The owner's notes stay until the next command, since they may say what to do.
  const notes = h('p', { id: 'notes', role: 'status', hidden: true });
  const steer = async (verb, request, outcome) => {
    setText(notes, '');
    const reply = await call(verb, { key, ...request });
    refresh();
    setText(notes, (reply.notes ?? []).map((note) => shown(note)).join('\n'));
    if (reply.unchanged) return 'Nothing changed.';
    return outcome ?? `Purged ${plural(reply.purged ?? 0, 'message')}.`;
  };
  const length = h('select', { 'aria-label': 'Length of the pause' }, pauses.map(([label, value]) => h('option', { value }, label)));
  const newRate = h('input', { id: 'rate', placeholder: 'e.g. 10/s', 'aria-label': 'Rate', pattern: '.*\\S.*', required: true, autocapitalize: 'none' });
  const burst = h('input', { id: 'burst', type: 'number', min: 1, step: 'any', placeholder: 'Burst', 'aria-label': 'Burst' });
  const button = (id, label, kind, run) => h('button', { id, type: 'button', class: kind, onclick: action(run) }, label);
  const group = (title, note, row) => h('div', {}, h('h3', {}, title), h('p', { class: 'muted' }, note), row);

  const pause = button('pause', 'Pause', 'primary', () => steer('pause', { for: Number(length.value) }, 'Paused.'));
  const resume = button('resume', 'Resume', '', () => steer('resume', {}, 'Resumed.'));
  const override = action(() => steer('limit', { rate: newRate.value.trim(), burst: Number(burst.value) }, 'Override set.'));
  const clear = button('clear', 'Clear', '', () => steer('limit', {}, 'Override cleared.'));
  const purge = button('purge', 'Purge backlog', 'danger', async () => (await confirmPurge(key, latest())) && steer('purge', {}));
  return h('section', { class: 'card controls' },
    group('Pause', 'Messages wait, and none is lost.', h('div', { class: 'row' }, length, pause, resume)),
    group('Override the limit', 'Beats headers and rules, for waiting messages too.',
      h('form', { class: 'row', onsubmit: override }, newRate, burst, h('button', { id: 'override', class: 'primary' }, 'Set'), clear)),
    group('Purge', 'Discards the key’s waiting and delayed messages.', h('div', { class: 'row' }, purge)),
    notes);
}

function peeker(key) {
  const list = h('div', { id: 'messages' }, empty('Looking does not disturb their order.'));
  const peek = (id, label, sent, none) => h('button', {
    id,
    onclick: action(async () => {
      const { messages, notes = [] } = await call('peek', { key, sent, limit: 20 });
      list.replaceChildren(...(messages?.map(messageRow) ?? [empty(none)]), ...notes.map((note) => empty(shown(note))));
    }),
  }, label);
  return card('Messages', h('div', { class: 'row' },
    peek('peek', 'Next waiting', false, 'Nothing waits on this key.'),
    peek('peek-sent', 'Last released', true, 'None is remembered for this key.')), list);
}

export function keyPage(name, refresh) {
  const samples = [];
  let key = idle;
  const badge = h('span', { id: 'state' });
  const tiles = h('div', { class: 'tiles' });
  const pace = chart('Rate against limit', [{ field: 'out', label: 'Actual' }, { field: 'limit', label: 'Limit' }], period);
  const backlog = chart('Backlog', [{ field: 'waiting', label: 'Waiting' }]);
  return {
    title: shownKey(name),
    elements: [
      h('div', { class: 'row title' }, h('a', { href: '#/' }, 'Keys'), h('span', { class: 'muted' }, '/'), h('h1', {}, shownKey(name)), badge),
      tiles, h('div', { class: 'columns' }, pace.element, backlog.element), controls(name, refresh, () => key), peeker(name),
    ],
    request: () => ({ key: name }),
    update(status, at) {
      key = status.keys?.[0] ?? idle;
      const { text, kind } = state(key);
      const label = key.paused || key.held_until ? text : `waits on ${text}`;
      remember(samples, { at, out: key.actual_per_second, limit: key.limit_per_second || undefined, waiting: key.waiting });
      patch(badge, h('span', { class: `badge ${kind}` }, label));
      patch(tiles, keyTiles(key));
      pace.draw(samples);
      backlog.draw(samples);
    },
  };
}
