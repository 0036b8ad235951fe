// What an operator must mend, above every page.

import { byId, h, patch } from './dom.js';
import { moment, plural, shown } from './format.js';

const problemRow = ({ kind, detail, mend, since }) => h('li', {},
  h('div', { class: 'row' }, h('span', { class: 'badge bad' }, kind.replaceAll('_', ' ')), h('small', { class: 'muted' }, `since ${moment(since)}`)),
  h('p', {}, shown(detail)),
  mend && h('pre', { 'aria-label': 'The command that mends it' }, shown(mend, '\n')));

export function showProblems(problems) {
  const title = `${plural(problems.length, 'problem')} to mend`;
  patch(byId('problems'), h('div', { class: 'card-head' }, h('h2', {}, title)), h('ul', {}, problems.map(problemRow)));
  byId('problems').hidden = !problems.length;
}
