// Calls to the dashboard's API. Addresses are relative, so a proxy may add a prefix.

import { sentence } from './format.js';

export const session = new EventTarget();

export async function call(name, body = {}) {
  const response = await fetch(`api/${name}`, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error('This instance of rabbit-qps cannot be reached.');
  });
  const answer = await response.json().catch(() => ({ error: `Unexpected answer: HTTP ${response.status}.` }));
  if (answer.error) {
    const error = Object.assign(new Error(sentence(answer.error)), { problems: answer.problems });
    if (response.status === 401 && name !== 'login') session.dispatchEvent(new CustomEvent('ended', { detail: error.message }));
    throw error;
  }
  return answer;
}
