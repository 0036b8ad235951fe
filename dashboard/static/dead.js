// Dead letters. Reading them takes work on the broker, so it happens only on request.

import { call } from './api.js';
import { action, card, confirmed, empty, h } from './dom.js';
import { count, plural, shown, shownKey } from './format.js';
import { messageRow } from './messages.js';

const lettersShown = 100;

function summary({ messages, total }, filtered) {
  if (!total) return 'There are no dead letters.';
  if (messages.length < lettersShown && filtered) return `${count(messages.length)} of ${plural(total, 'dead letter')} match.`;
  if (messages.length === total) return `${plural(total, 'dead letter')}, oldest first.`;
  return `The oldest ${count(messages.length)}${filtered ? ' that match,' : ''} of ${plural(total, 'dead letter')}.`;
}

export function deadPage() {
  const key = h('input', { id: 'dead-key', placeholder: 'Whole key', 'aria-label': 'Key', autocapitalize: 'none' });
  const reason = h('input', { id: 'dead-reason', placeholder: 'Part of the reason', 'aria-label': 'Reason', autocapitalize: 'none' });
  const list = h('div', { id: 'letters' });
  const filter = () => ({ key: key.value, reason: reason.value.trim() });

  async function load() {
    list.replaceChildren(empty('Reading the dead letters…'));
    try {
      const chosen = filter();
      const found = await call('dead-list', { ...chosen, limit: lettersShown });
      list.replaceChildren(...found.messages.map(messageRow), empty(summary(found, chosen.key || chosen.reason)));
    } catch (error) {
      list.replaceChildren(empty(error.message));
    }
  }

  const remove = (verb, done, kind, consequence) => h('button', {
    id: `dead-${verb.toLowerCase()}`,
    class: kind,
    onclick: action(async () => {
      const chosen = filter();
      const which = ['Every dead letter', chosen.key && `of the key ${shownKey(chosen.key)}`, chosen.reason && `whose reason contains “${shown(chosen.reason)}”`];
      if (!(await confirmed(verb, `${which.filter(Boolean).join(' ')} ${consequence}`, kind))) return '';
      list.replaceChildren(empty('Working…'));
      const progress = await call(`dead-${verb.toLowerCase()}`, chosen).finally(load);
      return `${done} ${plural(progress.done, 'dead letter')}.`;
    }),
  }, verb);

  load();
  return {
    title: 'Dead letters',
    elements: [card('Dead letters',
      h('div', { class: 'row' },
        h('form', { class: 'row', onsubmit: action(load) }, key, reason, h('button', { id: 'dead-find' }, 'Find')),
        remove('Replay', 'Replayed', 'primary', 'goes through its limit again. One that still cannot be delivered comes back here.'),
        remove('Purge', 'Purged', 'danger', 'is discarded. This cannot be undone.')),
      list)],
    request: () => ({ limit: 1 }),
    update() {},
  };
}
