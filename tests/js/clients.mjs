// Runs calls with the official JavaScript clients, for the Go tests.
// Usage: node clients.mjs <port>
import http from 'node:http';
import { json } from 'node:stream/consumers';
import * as jose from 'jose';
import * as sdk from '@a2a-js/sdk';
import * as client1 from '@a2a-js/sdk/client';
import * as grpc1 from '@a2a-js/sdk/client/grpc';
import * as client03 from 'a2a-sdk-03/client';
import * as grpc03 from 'a2a-sdk-03/client/grpc';

console.debug = () => {}; // the verifier reports each signature that it passes over

// For each operation: the 1.x method with its request and result types, and the 0.3 method.
const sendResult = { toJSON: (r) => ('messageId' in r ? { message: sdk.Message.toJSON(r) } : { task: sdk.Task.toJSON(r) }) };
const operations = {
  SendMessage: ['sendMessage', sdk.SendMessageRequest, sendResult, 'sendMessage'],
  SendStreamingMessage: ['sendMessageStream', sdk.SendMessageRequest, sdk.StreamResponse, 'sendMessageStream'],
  GetTask: ['getTask', sdk.GetTaskRequest, sdk.Task, 'getTask'],
  ListTasks: ['listTasks', sdk.ListTasksRequest, sdk.ListTasksResponse],
  CancelTask: ['cancelTask', sdk.CancelTaskRequest, sdk.Task, 'cancelTask'],
  SubscribeToTask: ['resubscribeTask', sdk.SubscribeToTaskRequest, sdk.StreamResponse, 'resubscribeTask'],
  CreateTaskPushNotificationConfig: ['createTaskPushNotificationConfig', sdk.TaskPushNotificationConfig, sdk.TaskPushNotificationConfig, 'setTaskPushNotificationConfig'],
  GetTaskPushNotificationConfig: ['getTaskPushNotificationConfig', sdk.GetTaskPushNotificationConfigRequest, sdk.TaskPushNotificationConfig, 'getTaskPushNotificationConfig'],
  ListTaskPushNotificationConfigs: ['listTaskPushNotificationConfig', sdk.ListTaskPushNotificationConfigsRequest, sdk.ListTaskPushNotificationConfigsResponse, 'listTaskPushNotificationConfig'],
  DeleteTaskPushNotificationConfig: ['deleteTaskPushNotificationConfig', sdk.DeleteTaskPushNotificationConfigRequest, null, 'deleteTaskPushNotificationConfig'],
  GetExtendedAgentCard: ['getAgentCard', null, sdk.AgentCard, 'getAgentCard'],
};

const clients = new Map();

// The client believes in every capability, so that it leaves refusing to the gateway.
async function connect({ old, url, binding }) {
  const lib = old ? client03 : client1;
  const transport = {
    JSONRPC: () => new lib.JsonRpcTransportFactory(),
    'HTTP+JSON': () => new lib.RestTransportFactory(),
    GRPC: () => new (old ? grpc03 : grpc1).GrpcTransportFactory(),
  }[binding]();
  const card = await new lib.DefaultAgentCardResolver().resolve(url + '/', '.well-known/agent-card.json');
  Object.assign(card.capabilities, { streaming: true, pushNotifications: true, extendedAgentCard: true });
  if (old) card.supportsAuthenticatedExtendedCard = true;
  return new lib.ClientFactory({ transports: [transport] }).createFromAgentCard(card);
}

async function call(request) {
  const key = JSON.stringify([request.test, request.old, request.url, request.binding]);
  if (!clients.has(key)) clients.set(key, await connect(request));
  const client = clients.get(key);
  const [method, Request, Result, method03] = operations[request.operation];
  const abort = new AbortController();
  const options = { serviceParameters: request.headers, signal: abort.signal };
  const encode = (result) => (request.old || !result ? (result ?? null) : Result.toJSON(result));
  const params = request.old || !Request ? request.params : Request.fromJSON(request.params);

  if (method === 'getAgentCard') {
    clients.delete(key); // it replaces its card with the extended one
    return [encode(await client.getAgentCard(options))];
  }
  const answer = client[request.old ? method03 : method](params, options);
  if (!answer[Symbol.asyncIterator]) return [encode(await answer)];
  const results = [];
  for await (const event of answer) {
    if (results.push(encode(event)) === request.limit) break;
  }
  abort.abort();
  return results;
}

async function verify({ card, jwks }) {
  const findKey = (kid) => jose.importJWK(jwks.keys.find((key) => key.kid === kid));
  await sdk.verifyAgentCardSignature(findKey)(card);
  return [];
}

async function sign({ card, key }) {
  const signer = sdk.generateAgentCardSignature(await jose.importJWK(key), { alg: key.alg, kid: key.kid, typ: 'JOSE' });
  return [await signer(card)];
}

// Aborting a gRPC stream raises an error that nothing is left to catch.
process.on('uncaughtException', (error) => {
  if (error.code !== 1 && error.name !== 'AbortError') throw error;
});

// An idle connection stays open, or a test could write to one that is just being closed.
http
  .createServer({ keepAliveTimeout: 0 }, async (req, res) => {
    try {
      const results = await { '/call': call, '/verify': verify, '/sign': sign }[req.url](await json(req));
      res.end(JSON.stringify({ results }));
    } catch (error) {
      const types = [];
      for (let e = error; e; e = e.cause) types.push(e.constructor.name, e.name);
      res.end(JSON.stringify({ error: `${types.join(' ')}: ${error.message}` }));
    }
  })
  .listen(process.argv[2], '127.0.0.1');
