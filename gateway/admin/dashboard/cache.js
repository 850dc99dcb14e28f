import { legendItem, stackedChart } from "./chart.js";
import { byId, el, fold, keyedList, name, setText, terms } from "./dom.js";
import { bytes, count, plural } from "./numbers.js";

const foldRedis = fold(byId("redis"));
let chart;

function redisState(redis) {
  if (!redis) return ["memory only", ""];
  if (!redis.healthy) return ["away", "bad"];
  return redis.hearing ? ["healthy", "good"] : ["no broadcasts", "warn"];
}

function showRedis({ redis, redis_load: load, cache, filters, seconds }) {
  setText(byId("redis-state"), ...redisState(redis));
  foldRedis(Boolean(redis) && !(redis.healthy && redis.hearing));
  byId("redis-chart").hidden = !redis;
  if (!chart) {
    chart = stackedChart({ title: "Redis calls", series: ["calls"], seconds, describe: ([calls]) => [legendItem("calls", "calls", `${count(calls)}/s`)] });
    byId("redis-chart").append(chart.node);
  }
  chart.draw(load.map((s) => [s.calls]), load.map((s) => s.down && "bad"));
  byId("facts").replaceChildren(...terms([
    ...(redis ? [["Fleet size", count(redis.fleet_size)], ["Calls/s", count(load.at(-1)?.calls ?? 0)], ["Purges owed", count(cache.owed)]] : []),
    ["Cached", count(cache.entries)],
    ["Memory", bytes(cache.bytes)],
    ...filters.map((f) => [`Filter ${f.name}`, f.complete ? `${count(f.ids)} ids` : "incomplete"]),
  ]));
}

function hotKey({ url, route }) {
  const requests = el("span", "muted");
  const node = el("li", "row", el("code", "grow", url.slice(Math.max(0, url.indexOf("/")))), requests);
  node.title = `${url} (${route})`;
  function update(key) {
    setText(requests, plural(key.requests, "request"));
    node.style.setProperty("--share", `${100 * key.share}%`);
  }
  return { node, update };
}

const showHotKeys = keyedList(byId("hot-keys"), (key) => `${key.route}\n${key.url}`, hotKey);

function unshared({ route }) {
  const [header, effect, advice] = [el("code"), el("span"), el("p", "muted")];
  const node = el("li", "", el("p", "", name(route), ": ", header, effect), advice);
  function update(u) {
    setText(header, u.header);
    setText(effect, ` ${u.bypasses ? "bypasses the cache" : "splits its copies"} (${plural(u.requests, "request")})`);
    setText(advice, u.advice);
  }
  return { node, update };
}

const showUnshared = keyedList(byId("unshared"), (u) => u.route, unshared);

export function showCache(live) {
  showRedis(live);
  showUnshared(live.unshared ?? []);
  showHotKeys(live.hot_keys.map((key) => ({ ...key, share: key.requests / (live.hot_keys[0].requests || 1) })));
}
