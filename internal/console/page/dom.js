export const byID = (id) => document.getElementById(id);

// el makes an element, as in el("span.pill", {title}, "text"). A string child only ever becomes text.
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child?.constructor === Object) {
      const { style, data, ...properties } = child;
      Object.assign(node, properties);
      Object.assign(node.style, style);
      Object.assign(node.dataset, data);
    } else if (child || child === 0) {
      node.append(child);
    }
  }
  return node;
}

// fill leaves unchanged content alone, so that selections and focus survive a refresh.
export function fill(parent, ...children) {
  const fresh = el("div", ...children);
  if (fresh.innerHTML !== parent.innerHTML) parent.replaceChildren(...fresh.childNodes);
}

export const number = (n) => n.toLocaleString("en");
export const tint = (state) => ({ data: { state: state.toLowerCase() } });
export const pill = (state) => el("span.pill", tint(state), state.toLowerCase());

// The view lives in the address, so that it can be linked to.
export const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function link(changes) {
  return "#" + new URLSearchParams(Object.entries({ ...view(), ...changes }).filter(([, value]) => value));
}
