// Building elements. A string is only ever appended as text, so nothing from the log can become markup.

const present = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's security policy allows no style attribute, but lets a script set styles.
    if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

// Gives an element these children, but keeps the nodes that it has where it can. So focus, selected text, and what is
// being typed outlast an update.
export function update(parent, children) {
  patchChildren(parent, [...html("div", {}, children).childNodes]);
}

function patchChildren(parent, wanted) {
  const existing = [...parent.childNodes];
  wanted.forEach((node, index) => {
    if (!existing[index]) parent.append(node);
    else if (existing[index].nodeName !== node.nodeName) existing[index].replaceWith(node);
    else if (!existing[index].isEqualNode(node)) patch(existing[index], node);
  });
  for (const surplus of existing.slice(wanted.length)) surplus.remove();
}

function patch(old, wanted) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...wanted.childNodes]);
}
