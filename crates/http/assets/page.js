// The life of one page: refreshing, acting, and saying what went wrong.

import { call, Problem } from "./api.js";
import { byId, h, show } from "./dom.js";

/** @param {"live" | "offline" | "locked"} status */
export function setStatus(status) {
  document.body.dataset.status = status;
  Object.assign(byId("status"), { className: `badge ${status}`, textContent: status });
  byId("outage").hidden = status !== "offline";
}

/**
 * @param {HTMLElement} notice
 * @param {string} title
 * @param {unknown} error
 */
function explain(notice, title, error) {
  const detail = error instanceof Problem ? error.message : "the server does not answer";
  show(notice, h("strong", {}, title), h("span", {}, detail));
  notice.hidden = false;
}

/** @param {number} ms */
export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

export class Page {
  #left = new AbortController();
  #onLocked;
  signal = this.#left.signal;

  /** @param {(problem: Problem) => void} onLocked called when the key will not do */
  constructor(onLocked) {
    this.#onLocked = onLocked;
  }

  /** Ends this page's requests and refreshes. */
  leave() {
    this.#left.abort();
    byId("refusal").hidden = true;
  }

  /**
   * @template T
   * @param {string} path
   * @returns {Promise<T>}
   */
  get(path) {
    return call("GET", path, this.signal);
  }

  /**
   * Posts for the user, and says so if that fails.
   * @template T
   * @param {string} path
   * @returns {Promise<T | undefined>}
   */
  async post(path) {
    byId("refusal").hidden = true;
    try {
      return await call("POST", path, this.signal);
    } catch (error) {
      if (!this.signal.aborted) explain(byId("refusal"), "That did not work.", error);
      return undefined;
    }
  }

  /**
   * Runs `read`, and shows whether the server could answer it.
   * @param {() => Promise<unknown>} read
   */
  async attempt(read) {
    try {
      await read();
      if (!this.signal.aborted) setStatus("live");
    } catch (error) {
      if (this.signal.aborted) return;
      if (error instanceof Problem && [401, 403].includes(error.status))
        return this.#onLocked(error);
      setStatus("offline");
      const culprit = error instanceof Problem ? "The back end is down." : "No connection.";
      explain(byId("outage"), `${culprit} Trying again…`, error);
    }
  }

  /**
   * Runs `read` now, and again and again while the page is in view. Runs never overlap, so an old
   * answer cannot replace a newer one.
   * @param {number} ms the pause between runs
   * @param {() => Promise<unknown>} read
   * @returns {() => void} cuts the next pause short
   */
  every(ms, read) {
    let hurry = () => {};
    (async () => {
      while (!this.signal.aborted) {
        const hurried = new Promise((wake) => {
          hurry = () => wake(null);
        });
        if (!document.hidden) await this.attempt(read);
        await Promise.race([hurried, sleep(ms)]);
      }
    })();
    return () => hurry();
  }
}
