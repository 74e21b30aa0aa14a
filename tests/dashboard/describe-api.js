// Prints the host's OpenAPI description, against which the page's types are checked.

import { Host } from "./pool.js";

const host = await Host.start([]);
console.log(await (await fetch(`${host.url}/openapi.json`)).text());
await host.close();
