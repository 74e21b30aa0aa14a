// What the page shows of a small pool, as that changes.

import assert from "node:assert/strict";
import { test } from "node:test";
import axe from "axe-core";
import { link, open, refreshed, region, rows, sees } from "./browser.js";
import { Host, Indexer, peerId } from "./pool.js";

async function pool(t, change) {
  const alpha = await Indexer.start("alpha", { usage: 88, publishers: [1, 2, 3] });
  const beta = await Indexer.start("beta", { usage: 12.5, labels: { zone: "eu" } });
  const host = await Host.start([alpha, beta], change);
  t.after(() => host.close());
  return { alpha, beta, host };
}

test("a freeze shows as it happens, with its handoffs and their reasons", async (t) => {
  const { alpha, beta, host } = await pool(t);
  const page = await open(t, host);
  const [first, second] = [0, 1].map((at) => rows(region(page, "Indexers")).nth(at));
  await sees(page.locator("main > :nth-child(2)"), "Nothing needs attention.");
  await sees(first, "alpha", "open", "88.0%", "17.6 TiB of 20.0 TiB");
  await sees(second, "zone=eu", "12.5%");
  assert.equal(await second.locator(".gauge rect").getAttribute("width"), "12.5");
  // The trend must have sampled the old figure first.
  await second.locator('.sparkline .line[d^="M0.0 100.0"]').waitFor({ state: "attached" });
  beta.usage = 30;
  await second.locator('.sparkline .line[d^="M0.0 100.0"][d$="100.0 0.0"]').waitFor();

  alpha.frozen = true;
  await sees(first, /alpha.*frozen.*88/);
  await sees(region(page, "Recent handoffs"), "alpha → beta 3 publishers");
  await sees(page.locator(".tiles"), "Open indexers1 of 2", "Disk59.0%23.6 TiB of 40.0 TiB");
  await link(region(page, "Recent handoffs"), "All").click();
  await page.getByTitle(peerId(2)).click();
  const holders = rows(region(page, "Holders"));
  await sees(holders, /alpha\s*frozen/, /beta\s*active\s*alpha/);
  const decision = page.locator("section", { hasText: "Handoff:" });
  await sees(decision, "builtin:least-assigned");
  await sees(rows(decision), /beta\s*chosen\s*\w/, /alpha\s*ruled out by the host.*\w/);
  await sees(region(page, "History"), "handed off from alpha to beta");
});

test("trouble comes first, with its remedy, and shows from every page", async (t) => {
  const { alpha, beta, host } = await pool(t);
  const page = await open(t, host);
  await sees(page.locator("main"), "2 of 2");
  alpha.close();
  beta.frozen = true;
  await sees(page.locator("main > :nth-child(2)"), "alpha is offline", "usher forget alpha");
  await host.announce("newcomer");
  await link(region(page, "Needs attention"), peerId("newcomer")).click();
  await sees(page.locator("main"), "Dry run: would wait");
  await sees(page.locator("nav"), "Overview2");
  assert.equal(await page.title(), "(2) Publishers · usher");
});

test("policies show their version, load error and shadow", async (t) => {
  const { host } = await pool(t, (config) => {
    config.Policies = { Placement: { Module: "probe.wasm", Settings: { pick: "alpha" } } };
  });
  const page = await open(t, host, "#/policies");
  const placement = region(page, "Placement");
  await sees(placement, /probe\.wasm [0-9a-f]{12}/, 'pick: "alpha"');
  host.edit((config) => (config.Policies.Placement.Module = "absent.wasm"));
  await sees(placement, "the last good version decides", "absent.wasm");
  await host.usher("policy", "shadow", "builtin:least-assigned");
  await host.announce("newcomer");
  await sees(placement, "0 agreed, 1 differed");
  await sees(rows(placement), "place on alphaplace on beta");
  await link(page, "Overview 1").click();
  await sees(region(page, "Policies"), "cannot load", "shadow: 1 disagreement");
});

test("updates leave focus, typing, selection and scrolling alone", async (t) => {
  const { beta, host } = await pool(t);
  for (let seed = 10; seed < 50; seed++) await host.announce(seed);
  const page = await open(t, host, "#/publishers");
  await page.getByRole("searchbox").pressSequentially("12koo");
  await sees(page.locator("main"), "No publisher matches.");
  for (const _ of "koo") await page.keyboard.press("ArrowLeft");
  await refreshed(page);
  await page.keyboard.type("d3");
  await sees(page.locator(".title"), "43 of 43");
  assert.match(page.url(), /#\/publishers\?search=12d3koo$/);

  const chosen = link(page, peerId(45));
  await chosen.focus();
  await chosen.selectText();
  const place = () => [scrollY, document.activeElement.textContent, String(getSelection())];
  const before = await page.evaluate(place);
  assert.ok(before[0] > 0 && before[1] === peerId(45) && before[2] === peerId(45));
  await host.announce("newcomer");
  await sees(page.locator(".title"), "44 of 44");
  assert.deepEqual(await page.evaluate(place), before);

  await page.keyboard.press("Enter");
  await sees(page.locator("h1"), peerId(45));
  await page.goBack();
  await chosen.waitFor();
  assert.equal(await page.evaluate(() => scrollY), before[0]);

  await link(page, /^Overview/).click();
  await link(region(page, "Indexers"), "Disk").click();
  await page.locator("th[aria-sort]").waitFor();
  await link(region(page, "Indexers"), "beta").focus();
  beta.usage = 91;
  await sees(rows(page).first(), "beta");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "beta");
});

test("a pause holds the page still", async (t) => {
  const { alpha, host } = await pool(t);
  const page = await open(t, host);
  await sees(rows(page), "88.0%");
  await page.getByRole("button", { name: "Pause" }).click();
  await sees(page.locator("header"), "Paused");
  alpha.usage = 20;
  await assert.rejects(page.waitForRequest(/status/, { timeout: 3000 }));
  await page.getByRole("button", { name: "Resume" }).click();
  await sees(rows(page), "20.0%");
});

test("it says when the host is gone, keeps what it knew, and recovers", async (t) => {
  const { alpha, host } = await pool(t);
  const page = await open(t, host);
  await sees(rows(page), "88.0%");
  await host.kill();
  await sees(page.getByRole("alert"), "The host is not answering.");
  await sees(rows(page), "88.0%");
  alpha.frozen = true;
  await host.run();
  await sees(region(page, "Recent handoffs"), "alpha → beta 3 publishers");
  assert.equal(await page.locator("#trouble").textContent(), "");
});

test("a bad address gets a reason", async (t) => {
  const page = await open(t, (await pool(t)).host);
  for (const [hash, reason] of [
    ["#/constructor", "There is no such page."],
    ["#/publisher?id=nonsense", "is not a peer ID"],
    ["#/indexer?name=gamma", "The pool has no such indexer."],
    ["#/publishers?offset=-1.5&search=%", "No publisher matches."],
    [`#/publisher?id=${peerId("stranger")}`, "Dry run: would choose beta"],
  ]) {
    await page.evaluate((hash) => (location.hash = hash), hash);
    await sees(page.locator("main"), reason);
  }
});

test("every page is accessible, in light on a desk and in dark on a phone", async (t) => {
  const { alpha, host } = await pool(t);
  alpha.frozen = true;
  host.edit((config) => (config.Policies = { Freeze: { Module: "absent.wasm" } }));
  for (const [colorScheme, width] of [
    ["light", 1280],
    ["dark", 360],
  ]) {
    const page = await open(t, host, "", { colorScheme, viewport: { width, height: 800 } });
    await sees(page.locator("main"), "alpha → beta 3", "cannot load");
    await page.evaluate(axe.source);
    for (const [hash, heading] of [
      ["#/", "Overview"],
      ["#/indexer?name=alpha", "alpha"],
      ["#/publishers", "Publishers"],
      [`#/publisher?id=${peerId(1)}`, peerId(1)],
      ["#/activity", "Activity"],
      ["#/policies", "Policies"],
    ]) {
      await page.evaluate((hash) => (location.hash = hash), hash);
      await page.locator("h1", { hasText: heading }).waitFor({ state: "attached" });
      const { violations } = await page.evaluate(() => window.axe.run());
      const found = violations.flatMap(({ id, nodes }) => nodes.map((it) => `${id}: ${it.html}`));
      assert.deepEqual(found, [], `${hash} in ${colorScheme}`);
      assert.ok(
        await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
        hash,
      );
    }
    await page.close();
  }
});
