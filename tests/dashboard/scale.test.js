// A pool of 1,000 indexers and 100,000 publishers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { link, open, region, rows, sees } from "./browser.js";
import { Host, Indexer, peerId } from "./pool.js";

test("a large pool stays a small page, in which anything can be found", async (t) => {
  const indexers = [];
  for (let at = 0; at < 1000; at++) {
    const publishers = Array.from({ length: 100 }, (_, it) => 100 * at + it);
    const state = { publishers, usage: at / 12, labels: { rack: `r${at % 100}x` } };
    indexers.push(await Indexer.start(`indexer-${at}`, state));
  }
  const host = await Host.start(indexers, (config) => (config.Assignment.PollInterval = "5s"));
  t.after(() => host.close());
  const page = await open(t, host);
  const main = page.locator("main");
  const isSmall = async () => assert.ok((await main.locator("*").count()) < 1500);

  await sees(main, "100,000", "1,000 of 1,000", "1–10 of 1,000");
  await sees(rows(page).first(), "indexer-99");
  await isSmall();
  await page.getByRole("searchbox").fill("RACK=r7x");
  await sees(rows(page).nth(9), "indexer-7usher");

  await host.announce("newcomer");
  await link(page, "Publishers").click();
  await sees(main, "1–50 of 100,001");
  await isSmall();
  await link(page, "Last").click();
  await link(page, peerId("newcomer")).click();
  await sees(main, "Placement:", "Show all 1,000");
  await isSmall();
  await link(page, "Show all 1,000").click();
  await rows(page).nth(1000).waitFor();

  await link(page, "Publishers").click();
  await page.getByRole("searchbox").fill(peerId(54_321).slice(-9).toLowerCase());
  await sees(main, "1 of 100,001");
  await sees(rows(page), "indexer-543");

  indexers.slice(0, 200).forEach((indexer) => indexer.close());
  await link(page, /^Overview/).click();
  await sees(region(page, "Needs attention"), "Show all 200");
  await sees(rows(page).first(), "offline");
  await isSmall();
  await link(page, "800 open").click();
  await sees(main, "1–10 of 800");
});
