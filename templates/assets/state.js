// What the reader chose on a page, such as a filter. It is kept in the browser's history, so Back and Reload restore it.
"use strict";

const choices = { ...history.state?.choices };
const keepChoices = () => history.replaceState({ ...history.state, choices }, "");

function choose(key, value) {
  choices[key] = value;
  keepChoices();
}

// A link within the page makes a new entry, which starts empty.
addEventListener("hashchange", keepChoices);
