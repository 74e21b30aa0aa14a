// Headless Chromium, for the tests of one file.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after } from "node:test";
import { chromium } from "playwright-core";

/** A name that leads to loopback, as after DNS rebinding. No other name resolves. */
export const REBOUND = "rebound.test";

export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execSync("command -v chromium").toString().trim(),
  args: [`--host-resolver-rules=MAP ${REBOUND} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`],
});
after(() => browser.close());

/** Opens the dashboard. The test fails if it throws, breaks its CSP, or asks anyone else. */
export async function open(test, host, hash = "", options = {}) {
  const page = await browser.newPage(options);
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on("request", (it) => it.url().startsWith(`${host.url}/`) || faults.push(it.url()));
  page.on("console", (it) => /Content Security|Trusted/.test(it.text()) && faults.push(it.text()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${host.url}/${hash}`);
  return page;
}

/** Waits until `scope` has each of these texts. */
export async function sees(scope, ...texts) {
  for (const text of texts) await scope.filter({ hasText: text }).first().waitFor();
}

export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const link = (scope, name) => scope.getByRole("link", { name, exact: true }).first();
export const rows = (scope) => scope.locator("tbody tr");

/** Waits for a whole refresh that begins after now. */
export async function refreshed(page) {
  for (const _ of [1, 2]) await page.waitForRequest(/\/status$/);
}
