// The filter and the address of a report. It follows buttons.js.

const results = [...document.querySelectorAll(".result")];
const searchable = new Map();
const [bar, listing] = [byId("filter"), byId("listing")];
// Browsers also send "toggle" for the cards that are open from the start.
const opened = new Set(results.filter((result) => result.open));
// How far below the filter the reader's eyes are taken to be.
const READING_DEPTH = 100;
// What the address names. A place that the reader chose stays there for as long as it is in sight.
let place = null;
let isChosen = false;

const box = (element) => element.getBoundingClientRect();
const readingLine = () => box(bar).bottom + READING_DEPTH;

// The filter

// A phone's keyboard types curly quotes.
const folded = (text) => text.toLowerCase().replace(/[“”„]/g, '"').replace(/[‘’]/g, "'").replace(/\s+/g, " ");

function textOf(result) {
  if (!searchable.has(result)) {
    const parts = result.querySelectorAll(":scope > summary > span, .body > :not(.replay), .rerun");
    searchable.set(result, folded([...parts].map((part) => part.textContent).join(" ")));
  }
  return searchable.get(result);
}

// Words, and phrases in quotes. The last quote may still be open, and one inside a word, as in to="ann", is text.
function termsOf(query) {
  const found = folded(query).matchAll(/"(.*?)(?:"(?= |$)|$)|\S+/g);
  return [...found].map(([word, phrase]) => (phrase ?? word).trim()).filter(Boolean);
}

function applyFilter() {
  const words = termsOf(byId("query").value);
  const status = byId("status").value;
  for (const result of results) {
    const hasStatus = !status || result.dataset.status === status;
    result.hidden = !(hasStatus && words.every((word) => textOf(result).includes(word)));
  }
  for (const section of document.querySelectorAll(".results")) {
    section.hidden = !section.querySelector(".result:not([hidden])");
  }
  for (const section of document.querySelectorAll(".overview")) {
    section.hidden = Boolean(status || words.length);
  }
  const count = results.filter((result) => !result.hidden).length;
  byId("shown").value = `${count} of ${results.length}`;
  byId("no-match").hidden = count > 0 || !words.length;
}

// The box stays where it is, and so does the card being read. If that goes, the matches start under the box.
function filterInPlace() {
  const [scrolled, isStuck] = [scrollY, box(bar).top < 1];
  const card = place?.closest(".result") ?? (isStuck ? firstInSight(".result") : null);
  const cardTop = card && box(card).top;
  applyFilter();
  listing.style.paddingTop = "";
  const start = box(listing).top + scrollY;
  let top = isStuck ? Math.ceil(start - box(bar).height) : scrolled;
  if (card && !card.hidden) {
    const wanted = box(card).top + scrollY - cardTop;
    if (wanted < top) listing.style.paddingTop = `${top - wanted}px`;
    else if (isStuck) top = wanted;
  }
  // A page that got shorter could not stay scrolled this far.
  listing.style.minHeight = `${top + innerHeight - start}px`;
  scrollTo(0, top);
  if (place?.closest("[hidden]")) setPlace(null);
  followScroll();
}

// The address: #id?q=words&verdict=failed

function address(id) {
  const fields = Object.entries({q: byId("query").value, verdict: byId("status").value});
  const filter = new URLSearchParams(fields.filter(([, value]) => value)).toString();
  return `#${id}${filter && "?"}${filter}`;
}

function setPlace(element, chosen = false) {
  [place, isChosen] = [element, chosen];
  const hash = address(element?.id ?? "");
  if (hash !== (location.hash || "#")) history.replaceState(null, "", hash === "#" ? location.href.split("#")[0] : hash);
}

function firstInSight(selector) {
  const line = readingLine();
  const first = [...listing.querySelectorAll(selector)].find((element) => !element.hidden && box(element).bottom > line);
  return first && box(first).top < innerHeight ? first : null;
}

function followScroll() {
  if (isChosen) {
    const {top, bottom} = box(place);
    if (top < innerHeight && (top >= box(bar).bottom || bottom > readingLine())) return setPlace(place, true);
  }
  setPlace(scrollY > 0 ? firstInSight(".result[open], .overview") : null);
}

function followToggle({target}) {
  if (!target.matches(".result") || target.open === opened.has(target)) return;
  if (target.open) opened.add(target);
  else opened.delete(target);
  if (target.open) setPlace(target, true);
  else if (target.contains(place)) setPlace(null);
}

// The link leaves the filter out, so that its reader sees the whole report.
function copyLink(button) {
  const card = button.closest(".result");
  setPlace(card, true);
  copy(button, `${location.href.split("#")[0]}#${card.id}`);
}

function followClick(event) {
  if (event.target.matches(".link")) return copyLink(event.target);
  const link = event.target.closest("a[href^='#']");
  const around = event.target.closest(".result[open], .overview");
  if (around) setPlace(around, true);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", address(link.hash.slice(1)));
  openAddress();
}

function openAddress() {
  const [, id, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const filter = new URLSearchParams(query);
  // An event that this run does not have still leads to its conversation.
  const found = id ? (byId(id) ?? byId(id.split("-", 2).join("-"))) : null;
  const target = listing.contains(found) ? (found.closest(".chat > li") ?? found) : null;
  setFilter(filter.get("q") ?? "", filter.get("verdict") ?? "");
  if (target?.closest("[hidden]")) setFilter("", "");
  document.querySelector(".target")?.classList.remove("target");
  if (target) reveal(target);
  else scrollTo(0, 0);
  setPlace(target, Boolean(target));
}

function setFilter(query, status) {
  byId("query").value = query;
  byId("status").value = status;
  if (byId("status").selectedIndex < 0) byId("status").value = "";
  listing.style.paddingTop = listing.style.minHeight = "";
  applyFilter();
}

function reveal(target) {
  const card = target.closest(".result");
  if (card) {
    opened.add(card);
    card.open = true;
  }
  target.closest(".aside")?.setAttribute("open", "");
  target.classList.add("target");
  target.scrollIntoView();
  // The keyboard goes on from here, as it does after a plain link.
  if (target !== card) target.tabIndex = -1;
  (target === card ? card.firstElementChild : target).focus({preventScroll: true});
}

for (const button of document.querySelectorAll(".link")) button.hidden = false;
bar.addEventListener("input", filterInPlace);
listing.addEventListener("toggle", followToggle, true);
addEventListener("click", followClick);
addEventListener("scroll", followScroll);
addEventListener("hashchange", openAddress);
// The address says where to be. The old scroll position belongs to other open cards.
history.scrollRestoration = "manual";
document.documentElement.classList.add("scripted");
byId("shown").style.width = `${2 * String(results.length).length + 3}ch`;
bar.hidden = false;
openAddress();
