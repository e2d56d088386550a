// Pages work without this. It shows times in the reader's zone and keeps lists and runs up to date.
// An item's page is never refreshed: what a person approves must not change under their hand.
const main = document.querySelector("main");
const served = new Map([...main.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const today = at.toDateString() === new Date().toDateString();
    time.title = time.textContent;
    time.textContent = at.toLocaleString([], today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  }
}

function update(part, fresh) {
  const typing = [...part.querySelectorAll("textarea, input:not([type=hidden])")].some((box) => box.value);
  if (typing || served.get(part.id) === fresh.innerHTML) return;
  served.set(part.id, fresh.innerHTML);
  const name = (element) => element.getAttribute("href") ?? element.parentElement.id;
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  const opened = [...part.querySelectorAll("details[open]")].map((details) => details.id);
  part.replaceChildren(...fresh.childNodes);
  for (const details of part.querySelectorAll("details")) details.open = opened.includes(details.id);
  if (focused) [...part.querySelectorAll("a, summary")].find((each) => name(each) === focused)?.focus({ preventScroll: true });
  localise(part);
}

async function refresh() {
  if (!document.hidden) {
    const reply = await fetch(main.dataset.source, { redirect: "manual" }).catch(() => null);
    const text = reply?.ok && (await reply.text().catch(() => null));
    document.getElementById("stale").hidden = Boolean(text);
    if (text) {
      const page = new DOMParser().parseFromString(text, "text/html");
      for (const part of main.querySelectorAll("[data-live]")) update(part, page.getElementById(part.id));
    }
  }
  setTimeout(refresh, main.dataset.refresh * 1000);
}

// A double click would send a decision twice, and show the refusal of the second.
let sent = 0;
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (Date.now() - sent < 5000) event.preventDefault();
  else sent = Date.now();
});

localise(main);
if (main.dataset.refresh) setTimeout(refresh, main.dataset.refresh * 1000);
