// Figures and other people's text, as people read them.

const whole = new Intl.NumberFormat('en');
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const count = (n) => whole.format(n);
export const compact = (n) => short.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? '' : '.');

const periods = [[1, '/s'], [60, '/min'], [3600, '/h'], [86400, '/day']];

// period is the shortest in which there is at least one, as seconds and a suffix.
export const period = (perSecond) => periods.find(([seconds]) => perSecond * seconds > 0.999) ?? periods.at(-1);

// rate is written in the period that suits the pace `like`.
export function rate(perSecond, like = perSecond) {
  if (!perSecond) return '0';
  const [seconds, name] = period(like);
  return compact(perSecond * seconds) + name;
}

export function duration(seconds) {
  if (seconds < 0) return '–';
  if (seconds < 1) return seconds ? '<1s' : '0s';
  const s = Math.round(seconds);
  const parts = [[s / 86400, 'd'], [(s / 3600) % 24, 'h'], [(s / 60) % 60, 'm'], [s % 60, 's']].map(([n, unit]) => [Math.floor(n), unit]);
  const first = parts.findIndex(([n]) => n);
  return parts.slice(first, first + 2).filter(([n]) => n).map(([n, unit]) => n + unit).join(' ');
}

export const moment = (iso) =>
  iso.startsWith('0001') ? '–' : new Date(iso).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium' });

// The API writes a byte that is not UTF-8 as U+FFFD and two hex digits.
const rawByte = /\uFFFD([0-9a-f]{2})/g;
const invisible = /[\p{C}\p{Zl}\p{Zp}]/gu;

// shown spells out bytes and invisible characters, which could disguise one key as another.
export function shown(text, keep = '') {
  return text.replace(rawByte, '\\x$1').replace(invisible, (c) => (keep.includes(c) ? c : `\\u{${c.codePointAt(0).toString(16)}}`));
}

export const shownKey = (key) => (key === key.trim() ? shown(key) : `"${shown(key)}"`);

export const keyAddress = (key) => `#/key/${encodeURIComponent(key)}`;

// state sums up why a key waits, as a text and a kind of badge.
export function state(key) {
  if (key.paused) return { text: key.paused_until ? `paused until ${clock(key.paused_until)}` : 'paused', kind: 'warn' };
  if (key.held_until) return { text: `held until ${clock(key.held_until)}`, kind: 'warn' };
  if (!key.waits_on) return { text: 'nothing', kind: '' };
  const text = key.waits_on_name ? `${key.waits_on}: ${shownKey(key.waits_on_name)}` : key.waits_on;
  const kinds = { destination: 'bad', broker: 'bad', pause: 'warn', hold: 'warn', 'own limit': '' };
  return { text, kind: kinds[key.waits_on] ?? 'info' };
}

function clock(iso) {
  const at = new Date(iso);
  return at - Date.now() < 12 * 3600e3 ? at.toLocaleTimeString(undefined, { timeStyle: 'short' }) : moment(iso);
}
