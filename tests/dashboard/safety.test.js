// Outside text stays text, and other sites stay out.

import assert from "node:assert/strict";
import { test } from "node:test";
import { REBOUND, browser, link, open, region, rows, sees } from "./browser.js";
import { Host, Indexer, peerId, serve } from "./pool.js";

const markup = (word) => `"><img src=x onerror=alert(1)><b>${word}`;

test("hostile names, labels, errors, addresses and logs stay text", async (t) => {
  const name = `${markup("name")}/../?#&=%`;
  const odd = await Indexer.start(name, {
    labels: { [markup("key")]: markup("label") },
    syncError: `${markup("sync")}\u202e${"x".repeat(200)}`,
  });
  const dots = await Indexer.start("..");
  const host = await Host.start([odd, dots], (config) => {
    config.Policies = { Placement: { Module: "probe.wasm", Settings: { pick: name, echo: true } } };
  });
  t.after(() => host.close());
  await host.announce(1, markup("address"));
  const page = await open(t, host, "", { viewport: { width: 360, height: 800 } });
  const main = page.locator("main");
  const shows = async (...texts) => {
    await sees(main, ...texts);
    assert.equal(await main.locator("img, b").count(), 0);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  };

  await shows("2 of 2", name, markup("key"), markup("label"));
  dots.failure = markup("failure");
  await shows(markup("failure"));
  await link(main, "..").click();
  await shows(dots.id, markup("failure"));
  await page.goBack();
  await link(main, name).click();
  await shows(odd.id, `placed on ${name}`);
  await link(main, "1 listed").click();
  await link(main, peerId(1)).click();
  await shows("PlacementRequest", "/http-path/", `${markup("sync")}\\u202e`);
  await link(page, "Policies").click();
  await shows("pick:", "<b>name");
  await link(page, "Activity").click();
  await page.getByRole("searchbox").fill(markup("failure"));
  await shows(markup("failure"));
  await page.goto(`${host.url}/#/publisher?id=${encodeURIComponent(markup("query"))}`);
  await shows("<b>query", "is not a peer ID");
});

test("a gap shows with its remedy until it is filled, and its reason stays text", async (t) => {
  const Reason = `${markup("reason")} \`usher forget alpha\``;
  const gaps = [{ Publisher: peerId(1), Coverage: { MissingAds: 2 }, Reason }];
  const alpha = await Indexer.start("alpha", { publishers: [1, 2], gaps });
  const host = await Host.start([alpha]);
  t.after(() => host.close());
  const page = await open(t, host, "", { viewport: { width: 360, height: 800 } });
  const shows = async (name) => {
    await sees(region(page, name), "2 advertisements", markup("reason"));
    assert.deepEqual(await region(page, name).locator("code").allTextContents(), [
      `curl -X POST '${alpha.url}/ingest/sync/${peerId(1)}'`,
    ]);
    assert.equal(await page.locator("main").locator("img, b").count(), 0);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  };

  await shows("Needs attention");
  await link(region(page, "Needs attention"), peerId(1)).click();
  await shows("Missing");
  await page.goto(`${host.url}/#/publishers?state=incomplete`);
  await sees(page.locator("main"), "1 of 2", peerId(1));
  alpha.gaps = [];
  await page.goto(host.url);
  await sees(page.locator("main"), "Nothing needs attention.");
});

test("the page itself cannot make markup of text, or call elsewhere", async (t) => {
  let calls = 0;
  const elsewhere = await serve((_, response) => response.end(String(++calls)));
  const host = await Host.start([]);
  t.after(() => (elsewhere.close(), host.close()));
  const page = await browser.newPage();
  await page.goto(host.url);
  await sees(page.locator("main"), "The pool is empty.");
  await assert.rejects(
    page.evaluate(() => (document.body.innerHTML = "<b>")),
    /TrustedHTML/,
  );
  await assert.rejects(page.evaluate((url) => fetch(url, { mode: "no-cors" }), elsewhere.url));
  assert.equal(calls, 0);
});

test("a token is asked for, checked, and kept out of the address", async (t) => {
  const host = await Host.start([await Indexer.start("alpha")], (config) => {
    config.Daemon.AdminToken = "correct horse";
  });
  t.after(() => host.close());
  const page = await open(t, host, "#/indexer?name=alpha");
  const field = page.locator("#token");
  await field.fill("wrong");
  await field.press("Enter");
  await sees(page.locator("main"), "The host refused that token.");
  await field.fill(" correct horse ");
  await field.press("Enter");
  await sees(region(page, "Details"), "Admin URL");
  await page.reload();
  await sees(region(page, "Details"), "Admin URL");
  assert.equal(page.url(), `${host.url}/#/indexer?name=alpha`);
  assert.deepEqual(await page.evaluate(() => [document.cookie, localStorage.length]), ["", 0]);
});

test("another site can neither read, steer nor frame the host", async (t) => {
  const host = await Host.start([await Indexer.start("alpha"), await Indexer.start("beta")]);
  const site = await serve((_, response) => response.setHeader("content-type", "text/html").end());
  t.after(() => (site.close(), host.close()));
  const cordon = (url) =>
    fetch(`${url}/api/v1/commands`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ command: { action: "cordon", indexer: "alpha" } }),
    }).then((response) => response.status);
  const read = (url) => fetch(`${url}/api/v1/status`).then((response) => response.status);
  const page = await browser.newPage();

  await page.goto(site.url);
  await assert.rejects(page.evaluate(read, host.url));
  await assert.rejects(page.evaluate(cordon, host.url));
  await page.setContent(`<iframe src="${host.url}"></iframe>
    <form method=post enctype=text/plain action="${host.url}/api/v1/commands">
    <button name='{"command":{"action":"cordon","indexer":"alpha"}}'>Go</button></form>`);
  assert.equal(await page.frameLocator("iframe").locator("nav").count(), 0);
  await page.getByRole("button").click();
  await sees(page.locator("body"), "other sites may not use the admin API");

  await page.goto(host.url.replace("127.0.0.1", REBOUND));
  await sees(page.locator("main"), "call the admin port localhost or by its IP address");
  assert.deepEqual([await page.evaluate(read, ""), await page.evaluate(cordon, "")], [403, 403]);

  // The same calls work from the host's own page, and only now is there a cordon.
  await page.goto(host.url);
  await sees(rows(page).first(), "open");
  assert.deepEqual([await page.evaluate(read, ""), await page.evaluate(cordon, "")], [200, 200]);
  await sees(rows(page).first(), "cordoned");
});
