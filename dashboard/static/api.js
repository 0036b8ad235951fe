// Calls to the dashboard's API. Addresses are relative, so a proxy may add a prefix.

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
  if (response.status === 401 && name !== 'login') session.dispatchEvent(new Event('ended'));
  if (answer.error) throw new Error(answer.error[0].toUpperCase() + answer.error.slice(1));
  return answer;
}
