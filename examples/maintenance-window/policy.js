// A freeze hands off every publisher of an indexer, which is best done while someone is watching.
// So a full indexer is only cordoned until the next maintenance window, unless it is about to run out.

/** @import { Description, FreezeRequest, Indexer, Stance, Verdict } from "./.usher/types/interfaces/usher-policy-types.js" */

const DEFAULTS = {
  days: ["mon", "tue", "wed", "thu"],
  start: "09:00",
  hours: 6,
  full_at_percent: 80,
  emergency_at_percent: 88,
};

/** In the order of `Date.getUTCDay`. */
const DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const WEEK_MINUTES = 7 * 24 * 60;

/** @type {(text: string) => typeof DEFAULTS} */
const parse = (text) => ({ ...DEFAULTS, ...JSON.parse(text) });

/** @type {(day: number, hour: number, minute: number) => number} */
const minuteOfWeek = (day, hour, minute) => (day * 24 + hour) * 60 + minute;

/** @type {(settings: typeof DEFAULTS, now: Date) => boolean} */
function isInWindow({ days, start, hours }, now) {
  const [hour, minute] = start.split(":").map(Number);
  const current = minuteOfWeek(now.getUTCDay(), now.getUTCHours(), now.getUTCMinutes());
  return days.some((day) => {
    const opening = minuteOfWeek(DAYS.indexOf(day.toLowerCase()), hour, minute);
    return (current - opening + WEEK_MINUTES) % WEEK_MINUTES < hours * 60;
  });
}

/** @type {(settings: typeof DEFAULTS, inWindow: boolean, indexer: Indexer) => [Stance, string]} */
function judgeOne(settings, inWindow, { usagePercent }) {
  if (usagePercent === undefined) return ["open", "its disk usage is unknown"];
  const full = `${usagePercent.toFixed(1)}% full`;
  if (usagePercent >= settings.emergency_at_percent) return ["freeze", `${full}, and cannot wait`];
  if (usagePercent < settings.full_at_percent) return ["open", full];
  if (inWindow) return ["freeze", `${full}, inside the maintenance window`];
  return ["cordon", `${full}, and waits for the maintenance window`];
}

export const freeze = {
  /** @type {(settings: string, request: FreezeRequest) => Verdict[]} */
  judge(text, request) {
    const settings = parse(text);
    const inWindow = isInWindow(settings, new Date(Number(request.nowMs)));
    console.log(`the maintenance window is ${inWindow ? "open" : "closed"}`);
    return request.indexers.map((facts, indexer) => {
      const [stance, reason] = judgeOne(settings, inWindow, facts);
      return { indexer, stance, reason };
    });
  },
};

/** @type {(value: unknown, most: number) => boolean} */
const isUpTo = (value, most) => typeof value === "number" && value > 0 && value <= most;

/** @type {(value: unknown) => boolean} */
const isDay = (value) => typeof value === "string" && DAYS.includes(value.toLowerCase());

export const about = {
  /** @type {() => Description} */
  describe: () => ({
    name: "maintenance-window",
    version: "0.1.0",
    summary: "Freezes only inside a maintenance window, unless the disk is nearly full",
  }),

  /** @type {(settings: string) => void} */
  validate(text) {
    const settings = parse(text);
    const { days, start, hours, full_at_percent, emergency_at_percent } = settings;
    const unknown = Object.keys(settings).find((key) => !Object.hasOwn(DEFAULTS, key));
    if (unknown) throw `unknown setting ${unknown}; there are ${Object.keys(DEFAULTS).join(", ")}`;
    if (!Array.isArray(days) || !days.every(isDay)) throw `days must be some of ${DAYS.join(", ")}`;
    if (typeof start !== "string" || !/^([01]?\d|2[0-3]):[0-5]\d$/.test(start)) {
      throw 'start must be a time in UTC, such as "22:30"';
    }
    if (!isUpTo(hours, 168)) throw "hours must be above 0 and at most 168";
    if (!isUpTo(emergency_at_percent, 100)) {
      throw "emergency_at_percent must be above 0 and at most 100";
    }
    if (!isUpTo(full_at_percent, emergency_at_percent)) {
      throw "full_at_percent must be above 0 and at most emergency_at_percent";
    }
  },
};
