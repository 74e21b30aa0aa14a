// A chain signed by @web3-storage/ipni is indexed, and Helia's delegated routing client reads it
// back from the indexer and from a gateway. $USHER is the binary to test.

import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, before, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import { delegatedRoutingV1HttpApiClient } from '@helia/delegated-routing-v1-http-api-client'
import * as dagJson from '@ipld/dag-json'
import { defaultLogger } from '@libp2p/logger'
import { createEd25519PeerId } from '@libp2p/peer-id-factory'
import { multiaddr } from '@multiformats/multiaddr'
import { Advertisement, Provider } from '@web3-storage/ipni'
import { base58btc } from 'multiformats/bases/base58'
import { CID } from 'multiformats/cid'
import { sha256 } from 'multiformats/hashes/sha2'

/** @import { ChildProcess } from 'node:child_process' */
/** @import { AddressInfo } from 'node:net' */
/** @import { FilterOptions } from '@helia/delegated-routing-v1-http-api-client' */

const RAW = 0x55
const encoder = new TextEncoder()
const content = await cidOf(RAW, encoder.encode('content'))

/** The routes that `content` should have, as peer ID, address and protocol. */
const routes = {
  bitswap: [await createEd25519PeerId(), '/dns4/a.example/tcp/4001/ws', 'transport-bitswap'],
  http: [await createEd25519PeerId(), '/dns4/b.example/tcp/443/https', 'transport-ipfs-gateway-http'],
}

/** @type {Map<string, Uint8Array>} */
const blocks = new Map()
const publisher = createServer((request, response) => {
  const block = blocks.get(request.url ?? '')
  response.writeHead(block ? 200 : 404).end(block)
})
const data = await mkdtemp(join(tmpdir(), 'usher-'))
const [find, ingest, gateway] = await freeAddresses(3)
/** @type {ChildProcess[]} */
const servers = []

before(async () => {
  start('indexer', `--data=${data}`, `--listen-find=${find}`, `--listen-ingest=${ingest}`,
    '--listen-admin=none', '--listen-p2p=none', '--allow-private-publishers')
  start('gateway', `--listen=${gateway}`, '--metrics=none', `--backends=http://${find}`)

  const providers = /** @type {const} */ (['bitswap', 'http']).map((protocol) => {
    const [peerId, addresses] = /** @type {[any, string]} */ (routes[protocol])
    return new Provider({ protocol, peerId, addresses })
  })
  const entries = /** @type {any} */ (await store({ Entries: [content.multihash.bytes] }))
  const ad = new Advertisement({ providers, entries, context: encoder.encode('one'), previous: null })
  const head = await store(await ad.encodeAndSign())

  await once(publisher.listen(0, '127.0.0.1'), 'listening')
  const { port } = /** @type {AddressInfo} */ (publisher.address())
  const addr = multiaddr(`/ip4/127.0.0.1/tcp/${port}/http/p2p/${providers[0].peerId}`)
  const body = JSON.stringify({ Cid: head, Addrs: [Buffer.from(addr.bytes).toString('base64')] })
  await untilOk(`http://${ingest}/announce`, { method: 'PUT', body })
  await untilOk(`http://${gateway}/cid/${content}`)
})

after(async () => {
  await Promise.all(servers.map((server) => server.kill() && once(server, 'exit')))
  publisher.close()
  await rm(data, { recursive: true })
})

for (const [name, address] of Object.entries({ indexer: find, gateway })) {
  const [bitswap, http] = Object.values(routes).map((route) => route.join(' '))

  test(`the ${name} gives the provider and its extended provider`, async () => {
    assert.deepEqual(await providersOf(address, content), [bitswap, http])
  })

  test(`the ${name} applies filters`, async () => {
    const filtered = (/** @type {FilterOptions} */ filter) => providersOf(address, content, filter)
    assert.deepEqual(await filtered({ filterProtocols: ['unknown', 'transport-bitswap'] }), [bitswap])
    assert.deepEqual(await filtered({ filterAddrs: ['tcp', '!ws'] }), [http])
    assert.deepEqual(await filtered({ filterAddrs: ['webrtc'] }), [])
  })

  test(`the ${name} gives no providers for unknown content`, async () => {
    assert.deepEqual(await providersOf(address, await cidOf(RAW, encoder.encode('other'))), [])
  })
}

test('an outage reaches the client as an error, not as no providers', async () => {
  servers[0].kill('SIGKILL')
  await once(servers[0], 'exit')
  await assert.rejects(providersOf(gateway, content), /502/)
})

/**
 * @param {string} address
 * @param {CID} cid
 * @param {FilterOptions} [filter]
 * @returns {Promise<string[]>}
 */
async function providersOf(address, cid, filter) {
  const client = delegatedRoutingV1HttpApiClient({ url: `http://${address}` })({ logger: defaultLogger() })
  const found = []
  for await (const { ID, Addrs, Protocols } of client.getProviders(cid, filter)) {
    found.push([base58btc.baseEncode(ID.multihash.bytes), ...Addrs, ...Protocols].join(' '))
  }
  return found
}

/**
 * @param {number} codec
 * @param {Uint8Array} bytes
 * @returns {Promise<CID>}
 */
async function cidOf(codec, bytes) {
  return CID.createV1(codec, await sha256.digest(bytes))
}

/**
 * @param {unknown} value
 * @returns {Promise<CID>}
 */
async function store(value) {
  const bytes = dagJson.encode(value)
  const cid = await cidOf(dagJson.code, bytes)
  blocks.set(`/ipni/v1/ad/${cid}`, bytes)
  return cid
}

/** @param {string[]} args */
function start(...args) {
  const usher = process.env.USHER ?? assert.fail('set USHER to the binary to test')
  servers.push(spawn(usher, [...args, '--log-level=error'], { stdio: ['ignore', 'ignore', 'inherit'] }))
}

/**
 * @param {number} count
 * @returns {Promise<string[]>}
 */
async function freeAddresses(count) {
  const holders = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'))
  await Promise.all(holders.map((holder) => once(holder, 'listening')))
  const ports = holders.map((holder) => /** @type {AddressInfo} */ (holder.address()).port)
  await Promise.all(holders.map((holder) => once(holder.close(), 'close')))
  return ports.map((port) => `127.0.0.1:${port}`)
}

/**
 * @param {string} url
 * @param {RequestInit} [request]
 * @returns {Promise<void>}
 */
async function untilOk(url, request) {
  for (let attempt = 0; attempt < 600; attempt++) {
    if (await fetch(url, request).then((response) => response.ok, () => false)) return
    await sleep(100)
  }
  assert.fail(`${url} never answered with success`)
}
