// A real OpenID provider. Each key in the file signs or is published, the first signs.
// Usage: node provider.mjs <port> <JWKS file>
import { readFileSync } from 'node:fs';
import Provider from 'oidc-provider';

const [port, keysFile] = process.argv.slice(2);
const scopes = ['use', 'admin'];
const client = (id) => ({ client_id: id, client_secret: `${id}-secret`, grant_types: ['client_credentials'], redirect_uris: [], response_types: [] });

new Provider(`http://127.0.0.1:${port}`, {
  clients: ['jwt-client', 'opaque-client', 'gateway'].map(client),
  jwks: JSON.parse(readFileSync(keysFile)),
  scopes,
  ttl: { ClientCredentials: 600 },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: (ctx, caller) => caller.clientId === 'gateway' },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (ctx, resource, caller) => ({
        scope: scopes.join(' '),
        audience: resource,
        accessTokenFormat: caller.clientId === 'jwt-client' ? 'jwt' : 'opaque',
      }),
    },
  },
}).listen(port, '127.0.0.1');
