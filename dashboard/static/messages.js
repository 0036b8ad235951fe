// Waiting, released and dead messages, each of which opens to show its contents.

import { h } from './dom.js';
import { moment, plural, shown, shownKey } from './format.js';

const bodyBytesShown = 4096;

function contents(message) {
  const fields = [...Object.entries(message.properties ?? {}), ...Object.entries(message.headers ?? {})];
  return [
    h('dl', {}, fields.flatMap(([name, value]) => [h('dt', {}, shown(name)), h('dd', {}, shown(value))])),
    h('pre', {}, shown(message.body, '\n\t') || '(empty body)'),
    h('small', { class: 'muted' }, plural(message.size, 'byte'), message.size > bodyBytesShown && `; the first ${bodyBytesShown} are shown`),
  ];
}

export function messageRow(message) {
  const destination = [message.exchange, message.destination].filter(Boolean).map(shownKey).join(' / ');
  return h('details', { class: 'message' },
    h('summary', {},
      h('span', { class: 'route' }, h('b', {}, shownKey(message.key) || '(no key)'), ` → ${destination || '(none)'}`),
      message.error ? h('span', { class: 'reason' }, shown(message.error)) : h('code', { class: 'preview' }, shown(message.body.slice(0, 200))),
      h('time', { class: 'muted' }, moment(message.at))),
    contents(message));
}
