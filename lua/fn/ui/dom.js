// Builds elements. A string always becomes a text node, so that nothing a function or a user wrote is read as HTML.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves a container alone if it already shows this, so that a selection or an open menu survives a refresh.
export function show(container, ...children) {
  const wanted = children.filter(Boolean);
  const shown = container.childNodes;
  if (wanted.length === shown.length && wanted.every((child, i) => child.isEqualNode(shown[i]))) return;
  container.replaceChildren(...wanted);
}
