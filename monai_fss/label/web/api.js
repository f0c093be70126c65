// Requests to the server, with a login when it asks for one. Addresses are relative to /page/.

import { byId, setText } from "./dom.js";

export class ServerError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

let login = null;

export async function request(method, path, query = {}, body = undefined) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const isJson = body && !(body instanceof FormData), token = sessionStorage.getItem("token");
  const response = await reach(pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: { ...(isJson && { "Content-Type": "application/json" }), ...(token && { Authorization: `Bearer ${token}` }) },
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (token === sessionStorage.getItem("token")) await (login ??= logIn().finally(() => (login = null)));
    return request(method, path, query, body);
  }
  const { detail } = await response.json().catch(() => ({}));
  const fallback = `The server failed (${response.status}). Its terminal may say why.`;
  throw new ServerError(typeof detail === "string" ? detail : fallback, response.status);
}

export const json = async (...parts) => (await request(...parts)).json();

export function form(params, label) {
  const fields = new FormData();
  fields.set("params", JSON.stringify(params));
  if (label) fields.set("label", label);
  return fields;
}

function reach(address, options) {
  return fetch(address, options).catch(() => {
    throw new ServerError("The server does not answer. Start monai-fss label again, and keep this tab open.");
  });
}

async function logIn() {
  const dialog = byId("login"), fields = dialog.querySelector("form"), { promise, resolve } = Promise.withResolvers();
  dialog.onclose = () => dialog.showModal(); // nothing works without it
  fields.onsubmit = async (event) => {
    event.preventDefault();
    setText("login-failure", "");
    try {
      const response = await reach("../auth/token", { method: "POST", body: new URLSearchParams(new FormData(fields)) });
      if (!response.ok) throw new ServerError("The login was refused. Check the name and the password.");
      resolve((await response.json()).access_token);
    } catch (error) {
      setText("login-failure", error.message);
    }
  };
  dialog.showModal();
  sessionStorage.setItem("token", await promise);
  dialog.onclose = null;
  dialog.close();
  fields.reset();
}
