// Building the page. Strings only ever become text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element[name] = value;
    else if (value !== false) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// patch gives parent these children, keeping the nodes that it has where it can,
// so that an update each second costs nobody their click, focus or selection.
// It copies no event handlers.
export function patch(parent, ...children) {
  const wanted = [...fill(document.createDocumentFragment(), {}, children).childNodes];
  wanted.forEach((fresh, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, ...fresh.childNodes);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

let toastTimer;

function toast(text, failed) {
  setText(byId('toast'), text);
  byId('toast').className = failed ? 'failed' : '';
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(byId('toast'), ''), failed ? 12000 : 5000);
}

// action makes a click or submit handler that disables its button while it runs,
// and shows the text that it returns, or its error.
export const action = (run) => async (event) => {
  event.preventDefault();
  const button = event.submitter ?? event.currentTarget;
  button.disabled = true;
  try {
    const outcome = await run();
    if (outcome) toast(outcome, false);
  } catch (error) {
    toast(error.message, true);
  } finally {
    button.disabled = false;
  }
};

export function confirmed(verb, text, kind = 'danger') {
  const dialog = byId('confirm');
  byId('confirm-title').textContent = `${verb}?`;
  byId('confirm-text').textContent = text;
  Object.assign(byId('confirm-yes'), { textContent: verb, className: kind });
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === 'yes');
  });
}

export const card = (title, controls, ...content) =>
  h('section', { class: 'card' }, h('div', { class: 'card-head' }, h('h2', {}, title), controls), ...content);

export const tile = (label, value, note, kind = '') =>
  h('div', { class: `card tile ${kind}` }, h('span', { class: 'muted' }, label), h('strong', {}, value), h('small', { class: 'muted' }, note));

export const empty = (text) => h('p', { class: 'empty' }, text);
