// Figures as people read them.

export const count = (number) => number.toLocaleString("en");

export const brief = (number) => count(Number(number.toPrecision(3)));

export const time = (ms) => (ms >= 1000 ? `${brief(ms / 1000)} s` : `${brief(ms)} ms`);

export const size = (bytes) => (bytes >= 2 ** 30 ? `${brief(bytes / 2 ** 30)} GiB` : `${brief(bytes / 2 ** 20)} MiB`);

export const clock = (moment) => new Date(moment).toLocaleTimeString("en-GB");

export function moment(timestamp) {
  const date = new Date(timestamp);
  if (date.toDateString() === new Date().toDateString()) return clock(date);
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock(date).slice(0, 5)}`;
}

export const functionName = (appName, name, id) => (appName && name ? `${appName}/${name}` : id);
