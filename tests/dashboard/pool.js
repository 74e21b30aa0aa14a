// The real host, over indexers that are only their admin API, so that a test can set any state.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const USHER = process.env.USHER ?? inRepository("target/debug/usher");
const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const HEAD = "bafkreehdwdcefgh4dqkjv67uzcmw7oje";
const HEAD_HEX = "01551210e3b0c44298fc1c149afbf4c8996fb924";
const TIB = 2 ** 40;

const idHex = (seed) => `002408011220${createHash("sha256").update(`${seed}`).digest("hex")}`;

export function peerId(seed) {
  let id = "";
  for (let rest = BigInt(`0x${idHex(seed)}`); rest; rest /= 58n) id = BASE58[rest % 58n] + id;
  return `1${id}`;
}

export async function serve(handler) {
  const server = createServer({ keepAliveTimeout: 600_000 }, handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

export class Indexer {
  usage = 40;
  frozen = false;
  /** What it answers every request with, as a 500. */
  failure = null;
  syncError = undefined;
  /** Its reply to `/ingest/gaps`. */
  gaps = [];
  labels = {};
  assigned = new Map();

  static async start(name, { publishers = [], ...state } = {}) {
    const indexer = Object.assign(new Indexer(), { name, id: peerId(`indexer ${name}`) }, state);
    publishers.forEach((seed) => indexer.assigned.set(peerId(seed), undefined));
    const server = await serve(async (request, response) => {
      const body = await text(request);
      if (indexer.failure) response.writeHead(500).end(indexer.failure);
      else response.end(JSON.stringify(indexer.answer(request.url, body)));
    });
    return Object.assign(indexer, server);
  }

  answer(path, body) {
    const [, route, id] = path.match(/^(.*?)(?:\/(12D3\w+))?$/);
    const each = (describe) => Array.from(this.assigned, describe);
    switch (route) {
      case "/status": {
        const [CapacityBytes, UsedBytes] = [20 * TIB, Math.round((20 * TIB * this.usage) / 100)];
        const Usher = { CapacityBytes, UsedBytes, FreezeAtPercent: 95, Multihashes: 1e9 };
        Usher.PublishersWithGaps = this.gaps.length;
        return { ID: this.id, Frozen: this.frozen, Usage: this.usage, Usher };
      }
      case "/ingest/assigned":
        return each(([Publisher, Continued]) => ({ Publisher, Continued }));
      case "/ingest/publishers":
        return each(([Publisher]) => ({
          Publisher,
          Multihashes: 12_000,
          Rate: 2,
          LastError: this.syncError,
        }));
      case "/ingest/gaps":
        return this.gaps;
      case "/providers":
        return each(([ID]) => {
          const [info, head] = [{ ID, Addrs: [] }, { "/": HEAD }];
          return { AddrInfo: info, Publisher: info, LastAdvertisement: head, FrozenAt: head };
        });
      case "/ingest/assign":
      case "/ingest/handoff":
        this.assigned.set(id, body ? JSON.parse(body).FrozenID : undefined);
    }
    return [];
  }
}

export class Host {
  folder = mkdtempSync(join(tmpdir(), "usher-dashboard-"));
  file = join(this.folder, "config.json");

  static async start(indexers, change = () => {}) {
    const host = Object.assign(new Host(), { indexers });
    const IndexerPool = indexers.map(({ name, labels, url }) => {
      return { Name: name, Labels: labels, AdminURL: url, FindURL: url, IngestURL: url };
    });
    host.config = {
      Assignment: { IndexerPool, PollInterval: "250ms" },
      Daemon: { HTTPAddr: "127.0.0.1:0", AdminAddr: "127.0.0.1:0", P2PAddr: "none" },
      Logging: { Level: "error" },
    };
    copyFileSync(inRepository("policies/built/probe.wasm"), join(host.folder, "probe.wasm"));
    host.edit(change);
    await host.run();
    return host;
  }

  edit(change) {
    change(this.config);
    writeFileSync(`${this.file}.new`, JSON.stringify(this.config));
    renameSync(`${this.file}.new`, this.file);
  }

  /** Starts the process, on the admin port that it had before. */
  async run() {
    const port = this.url ? ["--listen-admin", new URL(this.url).host] : [];
    const stdio = ["ignore", "pipe", "inherit"];
    this.process = spawn(USHER, ["daemon", "--config", this.file, ...port], { stdio });
    this.exited = once(this.process, "exit");
    for await (const line of createInterface(this.process.stdout)) {
      const [label, url] = line.split(/: +/);
      if (label === "Announces") this.announceUrl = url;
      if (label === "Admin") this.url = new URL(url).origin;
      if (label === "Daemon is ready") return;
    }
    assert.fail("the host did not start");
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.exited;
  }

  async close() {
    await this.kill();
    this.indexers.forEach((indexer) => indexer.close());
    rmSync(this.folder, { recursive: true });
  }

  usher(...args) {
    return promisify(execFile)(USHER, [...args, "--config", this.file], { cwd: this.folder });
  }

  /** Announces as the publisher `peerId(seed)`, at an address with this `http-path`. */
  async announce(seed, path = "ads") {
    const sized = (hex) => (hex.length / 2).toString(16).padStart(2, "0") + hex;
    const http = `047f000001060000e003e103${sized(Buffer.from(path).toString("hex"))}`;
    const address = `${http}a503${sized(idHex(seed))}`;
    const body = Buffer.from(`83d82a5500${HEAD_HEX}8158${sized(address)}40`, "hex");
    assert.equal((await fetch(this.announceUrl, { method: "PUT", body })).status, 204);
  }
}
