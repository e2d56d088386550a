// Calls `pay` with an official TypeScript client, and prints the text of its result. The job is on stdin.
import { readFileSync } from "node:fs";

const [major, url, token, args, seconds] = JSON.parse(readFileSync(0, "utf8"));
const { Client, StreamableHTTPClientTransport } =
  major === 1
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const stateless = { versionNegotiation: { mode: { pin: "2026-07-28" } } };
const client = new Client({ name: "outside", version: "1" }, major === 1 ? {} : stateless);
const requestInit = { headers: { authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
await client.listTools(); // from then on it checks each answer against the tool's output schema

const call = { name: "pay", arguments: args };
const options = { timeout: seconds * 1000, onprogress() {} };
const result = await (major === 1 ? client.callTool(call, undefined, options) : client.callTool(call, options));
if (result.isError !== (result.structuredContent.status !== "succeeded")) throw new Error("wrongly marked");
console.log(result.content[0].text);
await client.close();
