import { changeButton, oneAtATime } from "./changes.js";
import { clearControl, inForce, lasting, setControl } from "./controls.js";
import { byId, el, keyedList, name, pill, setText, terms } from "./dom.js";
import { span } from "./numbers.js";

const whole = (n) => n.toLocaleString("en");

function stateOf(room) {
  if (room.stopped) return ["stopped by an operator", "warn"];
  if (room.paused) return ["still while a breaker is open", "bad"];
  return room.waiting ? ["line is moving", "note"] : ["nobody waits", "good"];
}

const waitOf = (line) => (line.stopped || line.paused ? "unknown" : line.waiting ? span(line.wait_ns / 1e9) : "none");

function remarks({ shadow, estimated, crowded }) {
  return [
    shadow && `In shadow: ${whole(shadow.waiting)} would be waiting. A newcomer’s wait: ${waitOf(shadow)}.`,
    estimated && "Without Redis, these are this instance’s estimates.",
    crowded > 0 && `Refused a place on this instance, since their address has too many: ${whole(crowded)}.`,
  ].filter(Boolean).join("\n");
}

function rateForm(control) {
  const rate = Object.assign(el("input"), { placeholder: "Rate, such as 20/s", ariaLabel: `Rate of ${control.target}`, required: true });
  const submit = el("button", "small", "Set rate"), form = el("form", "row", rate, submit);
  submit.dataset.changes = "";
  form.addEventListener("submit", oneAtATime(async () => {
    if (await setControl({ ...control, rate: rate.value.trim() })) rate.value = "";
  }));
  return form;
}

function roomCard({ room: { name: target } }) {
  const stop = { kind: "room-stop", target }, rate = { kind: "room-rate", target };
  let stopped;
  const toggle = changeButton("", () => (stopped ? clearControl(stop) : setControl(stop)));
  const restore = changeButton("", () => clearControl(rate));
  const state = pill(""), facts = el("dl", "facts"), notes = el("p", "remarks");
  const node = el("article", "stack room", el("div", "row", el("h3", "", name(target)), state, el("span", "grow"), toggle), facts, notes, el("div", "row", rateForm(rate), restore));

  function update({ room, live }) {
    const override = inForce(live, rate);
    stopped = inForce(live, stop);
    setText(state, ...stateOf(room));
    setText(toggle, stopped ? "Start the line" : `Stop the line${lasting().words}`);
    setText(restore, `Back to ${room.rate}`).hidden = !override;
    setText(notes, remarks(room));
    facts.replaceChildren(...terms([["Waiting", whole(room.waiting)], ["A newcomer’s wait", waitOf(room)], ["Rate of entry", override?.rate ?? room.rate]]));
  }
  return { node, update };
}

const showCards = keyedList(byId("room-list"), ({ room }) => room.name, roomCard);

export function showRooms(live) {
  byId("rooms").hidden = !live.rooms.length;
  showCards(live.rooms.map((room) => ({ room, live })));
}
