// Dead letters. Reading them takes work on the broker, so it happens only on request.

import { call } from './api.js';
import { action, card, confirmed, empty, h } from './dom.js';
import { count, plural, shown, shownKey } from './format.js';
import { messageRow } from './messages.js';

function summary({ messages, matched, total, filter }) {
  if (!total) return 'There are no dead letters.';
  const oldest = messages.length < matched ? ` The oldest ${count(messages.length)} are shown.` : '';
  if (filter.key || filter.reason) return `Found ${count(matched)} of ${plural(total, 'dead letter')}.${oldest}`;
  return `${plural(total, 'dead letter')}, oldest first.${oldest}`;
}

function describe({ matched, filter }) {
  return [
    `the ${plural(matched, 'dead letter')} found`,
    filter.key ? `for the key ${shownKey(filter.key)}` : 'for any key',
    filter.reason ? `with “${shown(filter.reason)}” in the reason` : 'and any reason',
  ].join(' ');
}

export function deadPage() {
  const key = h('input', { id: 'dead-key', placeholder: 'Whole key', 'aria-label': 'Key', autocapitalize: 'none' });
  const reason = h('input', { id: 'dead-reason', placeholder: 'Part of the reason', 'aria-label': 'Reason', autocapitalize: 'none' });
  const list = h('div', { id: 'letters' });
  const actions = h('fieldset', { id: 'dead-actions', class: 'row' });
  const typed = () => ({ key: key.value, reason: reason.value.trim() });
  // listed is what the page shows, and so what Replay and Purge act on, whatever has been typed or has died since.
  let listed = null;
  let loads = 0;

  function show(found, note) {
    listed = found;
    actions.disabled = !found?.matched;
    list.replaceChildren(...(found?.messages.map(messageRow) ?? []), empty(note));
  }

  async function load(filter) {
    const thisLoad = ++loads;
    show(null, 'Reading the dead letters…');
    try {
      const found = { ...(await call('dead-list', filter)), filter };
      if (thisLoad === loads) show(found, summary(found));
    } catch (error) {
      if (thisLoad === loads) show(null, error.message);
    }
  }

  const remove = (verb, done, kind, consequence) => h('button', {
    id: `dead-${verb.toLowerCase()}`,
    class: kind,
    onclick: action(async () => {
      const { filter, matched, digest, until } = listed;
      const edited = JSON.stringify(typed()) !== JSON.stringify(filter) ? ' The filter that you typed applies only after Find.' : '';
      if (!(await confirmed(verb, `${verb} ${describe(listed)}.${edited} ${consequence}`, kind))) return '';
      show(null, 'Working…');
      const progress = await call(`dead-${verb.toLowerCase()}`, { ...filter, limit: matched, digest, until }).finally(() => load(typed()));
      return `${done} ${plural(progress.done, 'dead letter')}.`;
    }),
  }, verb);

  actions.append(
    remove('Replay', 'Replayed', 'primary', 'Each goes through its limit again, and comes back here if it still cannot be delivered.'),
    remove('Purge', 'Purged', 'danger', 'This cannot be undone.'));
  load(typed());
  return {
    title: 'Dead letters',
    elements: [card('Dead letters',
      h('div', { class: 'row' },
        h('form', { class: 'row', onsubmit: action(() => load(typed())) }, key, reason, h('button', { id: 'dead-find' }, 'Find')),
        actions),
      list)],
    request: () => ({ limit: 1 }),
    update() {},
  };
}
