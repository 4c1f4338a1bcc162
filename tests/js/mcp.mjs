// The official TypeScript MCP client, which the Go tests drive over HTTP.
// Usage: node mcp.mjs <port>
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { UnauthorizedError } from '@modelcontextprotocol/sdk/client/auth.js';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';

const newClient = () => new Client({ name: 'test', version: '1' });

// callTool makes the request's call, or each of its calls.
async function callTool(client, request) {
  await client.listTools(); // from then on it checks each result against the tool's schema
  const results = [];
  for (const { tool, args } of request.calls ?? [request]) {
    const progress = [];
    const result = await client.callTool({ name: tool, arguments: args }, undefined, { onprogress: ({ message }) => progress.push(message) });
    results.push({ ...result, progress });
  }
  await client.close();
  return results;
}

async function call(request) {
  const client = newClient();
  await client.connect(new StreamableHTTPClientTransport(new URL(request.url), { requestInit: { headers: request.headers } }));
  return callTool(client, request);
}

// browse follows redirects as a browser does, and returns the code that the last one has.
async function browse(url, end) {
  const cookies = new Map();
  while (!url.href.startsWith(end)) {
    const response = await fetch(url, { redirect: 'manual', headers: { cookie: [...cookies.values()].join('; ') } });
    if (!response.headers.has('location')) throw new Error(await response.text());
    for (const line of response.headers.getSetCookie()) cookies.set(line.split('=')[0], line.split(';')[0]);
    url = new URL(response.headers.get('location'), url);
  }
  if (!url.searchParams.has('code')) throw new Error(url.search);
  return url.searchParams.get('code');
}

// logIn is call for a client that knows only the server's URL. It has to find the provider,
// register there, and send its user to log in.
async function logIn(request) {
  const kept = {};
  const redirectUrl = 'http://127.0.0.1:1/callback';
  const authProvider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: 'none' },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => { kept.client = client; },
    tokens: () => kept.tokens,
    saveTokens: (tokens) => { kept.tokens = tokens; },
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => { kept.verifier = verifier; },
    redirectToAuthorization: async (url) => {
      if (kept.code) throw new Error('the user has to log in a second time');
      kept.code = await browse(url, redirectUrl);
    },
  };
  const transport = () => new StreamableHTTPClientTransport(new URL(request.url), { authProvider, requestInit: { headers: request.headers } });
  const first = transport();
  await newClient().connect(first).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
  await first.finishAuth(kept.code);

  const client = newClient();
  await client.connect(transport());
  return callTool(client, request);
}

// An idle connection stays open, or a test could write to one that is just being closed.
http
  .createServer({ keepAliveTimeout: 0 }, async (req, res) => {
    try {
      res.end(JSON.stringify({ results: await { '/call': call, '/login': logIn }[req.url](await json(req)) }));
    } catch (error) {
      res.end(JSON.stringify({ error: `${error.name}: ${error.message}` }));
    }
  })
  .listen(process.argv[2], '127.0.0.1');
