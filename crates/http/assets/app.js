// Chooses the page from the address, and asks for a key when the server wants one.

import { key } from "./api.js";
import { byId, h } from "./dom.js";
import { Page, setStatus } from "./page.js";
import { queuesPage } from "./queues.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";

let page = new Page(askForKey);

function route() {
  page.leave();
  page = new Page(askForKey);
  const [path = "", query] = location.hash.split("?");
  const [, section, id] = path.split("/");
  const inTasks = section === "tasks";
  byId("to-queues").ariaCurrent = inTasks ? null : "page";
  byId("to-tasks").ariaCurrent = inTasks ? "page" : null;
  byId("sign-out").hidden = !key.get();
  document.title = `${inTasks ? "Tasks" : "Queues"} · taskplane`;

  const content = byId("page");
  if (!inTasks) content.replaceChildren(...queuesPage(page));
  else if (id) content.replaceChildren(...taskPage(page, id));
  else content.replaceChildren(...tasksPage(page, new URLSearchParams(query)));
  // Any key can read its own tasks, but the dashboard is for operators.
  if (inTasks && key.get()) page.attempt(() => page.get("queues"));
}

/** @param {Error} problem */
function askForKey(problem) {
  page.leave();
  const refusal = key.get() !== null && h("p", { class: "error", role: "alert" }, problem.message);
  key.forget();
  setStatus("locked");
  byId("sign-out").hidden = true;

  const input = h("input", { type: "password", required: "", autocomplete: "off" });
  // Anything else could not be sent in a header.
  Object.assign(input, { pattern: "\\s*[!-~]+\\s*", placeholder: "tp1.…" });
  const form = h(
    "form",
    "card sign-in",
    h("h1", {}, "Sign in"),
    h("p", "muted", "This server has admission. The key stays in this tab until you close it."),
    h("label", {}, "An operator’s API key", input),
    refusal,
    h("button", "primary", "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    key.set(input.value.trim());
    route();
  });
  byId("page").replaceChildren(form);
  input.focus();
}

byId("sign-out").addEventListener("click", () => {
  key.forget();
  location.reload();
});
addEventListener("hashchange", route);
route();
