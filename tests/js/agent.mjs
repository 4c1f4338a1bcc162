// An agent on the official JavaScript SDK. It behaves like the Go tests' agent.
// Usage: node agent.mjs <1.0|0.3> <port> [<bindings...>]
import express from 'express';

const [version, port, ...bindings] = process.argv.slice(2);
const old = version === '0.3';
const name = old ? 'a2a-sdk-03' : '@a2a-js/sdk';
const sdk = await import(name);
const server = await import(`${name}/server`);
const web = await import(`${name}/server/express`);

const urls = { JSONRPC: `http://localhost:${port}/rpc`, 'HTTP+JSON': `http://localhost:${port}/rest` };
const skill = (id, more) => ({ id, name: id, description: id, tags: [id], ...more });

function card(skills) {
  const common = { name: 'Test Agent', description: 'Echoes.', version: '1', defaultInputModes: ['text'], defaultOutputModes: ['text'], skills };
  const capabilities = { streaming: true, pushNotifications: true };
  if (!old) {
    const supportedInterfaces = bindings.map((b) => ({ url: urls[b], protocolBinding: b, protocolVersion: '1.0' }));
    return sdk.AgentCard.fromJSON({ ...common, supportedInterfaces, capabilities: { ...capabilities, extendedAgentCard: true } });
  }
  const additionalInterfaces = bindings.map((b) => ({ url: urls[b], transport: b }));
  return { ...common, capabilities, protocolVersion: '0.3.0', url: urls[bindings[0]], preferredTransport: bindings[0], additionalInterfaces, supportsAuthenticatedExtendedCard: true };
}
const forAdmins = old ? { security: [{ partners: ['admin'] }] } : { securityRequirements: [{ schemes: { partners: { list: ['admin'] } } }] };
const extended = card([skill('echo'), skill('members'), skill('admin', forAdmins)]);

const status = (state) => ({ state: old ? state : sdk.taskStateFromJSON(`TASK_STATE_${state.toUpperCase()}`), timestamp: new Date().toISOString() });
const event = (kind03, kind, data) => (old ? { kind: kind03, ...data } : server.AgentEvent[kind](data));
const update = (ids, state) => event('status-update', 'statusUpdate', { ...ids, status: status(state), final: state !== 'working' });

const waiting = new Map();
const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const ids = { taskId, contextId };
    const [first] = userMessage.parts;
    bus.publish(event('task', 'task', { id: taskId, contextId, status: status('submitted'), history: [userMessage], artifacts: [] }));
    bus.publish(update(ids, 'working'));
    const text = first.text ?? first.content?.value;
    if (text === 'close with a message') { // The task stays working for good.
      bus.publish({ kind: 'message', messageId: 'closing', role: 'agent', ...ids, parts: userMessage.parts });
    } else if (text === 'wait') {
      await new Promise((cancel) => waiting.set(taskId, cancel));
      bus.publish(update(ids, 'canceled'));
    } else {
      await new Promise((resume) => setTimeout(resume, 20)); // so that a send which does not block shows
      const artifact = { artifactId: 'echo', parts: userMessage.parts, metadata: userMessage.metadata, extensions: userMessage.extensions ?? [] };
      bus.publish(event('artifact-update', 'artifactUpdate', { ...ids, artifact, lastChunk: true }));
      bus.publish(update(ids, 'completed'));
    }
    bus.finished();
  },
  async cancelTask(taskId) {
    waiting.get(taskId)?.();
  },
};

// Notifications go only to the tests' own listeners.
const realFetch = fetch;
globalThis.fetch = (url, options) => (String(url).startsWith('http://127.0.0.1:') ? realFetch(url, options) : Promise.reject(new Error('not on loopback')));
console.info = () => {}; // The SDK would log each of them.
const pushConfigs = new server.InMemoryPushNotificationStore();
const requestHandler = new server.DefaultRequestHandler(card([skill('echo')]), new server.InMemoryTaskStore(), executor,
  undefined, pushConfigs, new server.DefaultPushNotificationSender(pushConfigs), async () => extended);
const options = { requestHandler, userBuilder: web.UserBuilder.noAuthentication };

const app = express();
app.use('/.well-known/agent-card.json', web.agentCardHandler({ agentCardProvider: requestHandler }));
if (bindings.includes('JSONRPC')) app.use('/rpc', web.jsonRpcHandler(options));
if (bindings.includes('HTTP+JSON')) app.use('/rest', web.restHandler(options));
app.listen(port, '127.0.0.1');
