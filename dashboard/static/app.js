// Logging in, choosing the page, and asking the owner for its status each second.

import { call, session } from './api.js';
import { deadPage } from './dead.js';
import { byId, setText } from './dom.js';
import { compact, moment, shown } from './format.js';
import { keyPage } from './key.js';
import { overviewPage, recordTotals } from './overview.js';
import { showProblems } from './problems.js';

const pollMilliseconds = 1000;
const blocked = 'The broker has a memory or disk alarm. Nothing is released until it clears.';

// page is null while nobody is logged in.
let page = null;
let timer;
let asking = false;
let askAgain = false;
// guestSecret is from the link that the instance printed.
let guestSecret = '';

function ownerLine({ owner, namespaces }) {
  const others = (namespaces ?? []).map((name) => name || '(default)').join(', ');
  return [
    `Owner ${owner.host}, process ${owner.pid}, since ${moment(owner.since)}`,
    `${owner.queue_type} queues`,
    owner.version && `version ${owner.version}`,
    others && `other namespaces: ${others}`,
  ].filter(Boolean).join(' · ');
}

function show(status) {
  const at = Date.now() / 1000;
  recordTotals(status, at);
  page.update(status, at);
  showProblems(status.problems ?? []);
  setText(byId('dead-count'), status.totals.dead ? compact(status.totals.dead) : '');
  setText(byId('owner'), shown(ownerLine(status)));
  showTrouble(status.totals.blocked ? blocked : '', false);
}

function showTrouble(text, stale) {
  setText(byId('trouble'), text);
  byId('page').classList.toggle('stale', stale);
}

// refresh keeps to one request at a time, however slow the owner or fast the typing.
async function refresh() {
  clearTimeout(timer);
  askAgain = asking;
  if (asking || !page || document.hidden) return;
  const asked = page;
  asking = true;
  try {
    const { status } = await call('status', asked.request());
    if (page === asked) show(status);
  } catch (error) {
    if (page === asked) {
      showTrouble(error.message, true);
      showProblems(error.problems ?? []);
    }
  }
  asking = false;
  timer = setTimeout(refresh, askAgain ? 0 : pollMilliseconds);
}

function keyInAddress() {
  try {
    return decodeURIComponent(location.hash.match(/^#\/key\/(.+)/)?.[1] ?? '');
  } catch {
    return '';
  }
}

function route() {
  const key = keyInAddress();
  const dead = location.hash === '#/dead';
  if (key) page = keyPage(key, refresh);
  else page = dead ? deadPage() : overviewPage(refresh);
  document.title = `${page.title} · rabbit-qps`;
  byId('nav-keys').ariaCurrent = dead ? null : 'page';
  byId('nav-dead').ariaCurrent = dead ? 'page' : null;
  byId('page').replaceChildren(...page.elements);
  scrollTo(0, 0);
  refresh();
}

function enter({ user, vhost, namespace }) {
  setText(byId('who'), shown([user, `vhost ${vhost}`, namespace && `namespace ${namespace}`].filter(Boolean).join(' · ')));
  byId('login').hidden = true;
  byId('app').hidden = false;
  route();
}

function leave(reason = '') {
  page = null;
  setText(byId('login-error'), reason);
  showProblems([]);
  showTrouble('', false);
  document.title = 'rabbit-qps';
  byId('confirm').close('');
  byId('page').replaceChildren();
  byId('app').hidden = true;
  byId('login').hidden = false;
  byId('login').user.focus();
}

async function logIn(user, password) {
  const form = byId('login');
  const button = form.querySelector('button');
  button.disabled = true;
  setText(byId('login-error'), '');
  try {
    enter(await call('login', { user, password, guest_secret: guestSecret }));
    form.reset();
  } catch (error) {
    setText(byId('login-error'), error.message);
  }
  button.disabled = false;
}

// followGuestLink reports whether the address is a guest link. It takes the secret out of
// the address and tries guest's default password; the form is there for any other.
function followGuestLink() {
  const secret = location.hash.match(/^#\/guest\/(\w+)/)?.[1];
  if (!secret) return false;
  guestSecret = secret;
  history.replaceState(null, '', '#/');
  leave();
  byId('login').user.value = 'guest';
  logIn('guest', 'guest');
  return true;
}

byId('login').onsubmit = (event) => {
  event.preventDefault();
  logIn(event.target.user.value, event.target.password.value);
};
byId('logout').onclick = () => call('logout').then(() => {
  guestSecret = '';
  leave();
}, (error) => showTrouble(error.message, true));
session.addEventListener('ended', ({ detail }) => page && leave(detail));
addEventListener('hashchange', () => followGuestLink() || (page && route()));
document.addEventListener('visibilitychange', refresh);

if (!followGuestLink()) call('session').then(enter, () => leave());
