// The token, and requests that carry it.

/** Move the token from the address to this tab's storage. Returns the place that it names. */
export function readAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (fragment.has("token")) {
    sessionStorage.setItem("token", fragment.get("token"));
    fragment.delete("token");
    history.replaceState(null, "", fragment.size ? `#${fragment}` : "/");
  }
  return { run: "", ...Object.fromEntries(fragment) };
}

export const runAddress = (run, place) => `#${new URLSearchParams({ run, ...place })}`;
const address = (name, query) => `/api/${name}?${new URLSearchParams(query)}`;
export const get = (name, query) => request(address(name, query));
export const getBlob = (name, query) => request(address(name, query), {}, "blob");
export const post = (name, body) =>
  request(`/api/${name}`, { method: "POST", body: JSON.stringify(body) });

async function request(path, options, form = "json") {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  // Under "no-referrer", a browser may send a POST's Origin as null. A referrer has no fragment.
  const response = await fetch(path, { ...options, headers, referrerPolicy: "same-origin" }).catch(() => {
    throw new Error("The viewer has stopped. Run `enactor view` again, and open its new link.");
  });
  if (response.status === 204) return null;
  if (response.ok) return response[form]();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "The viewer failed. Its terminal has the cause.");
}
