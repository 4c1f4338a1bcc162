// A real OpenID provider. Each key in the file signs or is published, the first signs.
// With a certificate and its key it serves HTTPS, and binds each token to the client's certificate.
// Usage: node provider.mjs <port> <JWKS file> [<certificate file> <key file>]
import { readFileSync } from 'node:fs';
import { createPublicKey } from 'node:crypto';
import https from 'node:https';
import Provider from 'oidc-provider';

const [port, keysFile, certificateFile, keyFile] = process.argv.slice(2);
const secure = Boolean(certificateFile);
const scopes = ['use', 'admin'];
const client = (id) => ({
  client_id: id,
  client_secret: `${id}-secret`,
  grant_types: ['client_credentials'],
  redirect_uris: [],
  response_types: [],
  tls_client_certificate_bound_access_tokens: secure,
});

const jwks = JSON.parse(readFileSync(keysFile));
// One client has its secret in the body, and one signs an assertion, for simplicity with the provider's own key.
const otherLogins = [
  { ...client('body-client'), token_endpoint_auth_method: 'client_secret_post' },
  {
    ...client('assertion-client'),
    token_endpoint_auth_method: 'private_key_jwt',
    jwks: { keys: [createPublicKey({ key: jwks.keys[0], format: 'jwk' }).export({ format: 'jwk' })] },
  },
];

const provider = new Provider(`${secure ? 'https' : 'http'}://127.0.0.1:${port}`, {
  clients: ['jwt-client', 'opaque-client', 'gateway'].map(client).concat(otherLogins),
  jwks,
  scopes,
  ttl: { ClientCredentials: 600 },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: (ctx, caller) => caller.clientId === 'gateway' },
    mTLS: { enabled: secure, certificateBoundAccessTokens: secure, getCertificate: (ctx) => ctx.socket.getPeerX509Certificate() },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (ctx, resource, caller) => ({
        scope: scopes.join(' '),
        audience: resource,
        accessTokenFormat: ['opaque-client', 'gateway'].includes(caller.clientId) ? 'opaque' : 'jwt',
      }),
    },
  },
});

// Whoever comes to log in is carol, and agrees to all that the client asks for.
provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith('/interaction/')) return next();
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  const grant = new provider.Grant({ accountId: 'carol', clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId: 'carol' }, consent: { grantId: await grant.save() } };
  return ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
});

const tls = () => ({ cert: readFileSync(certificateFile), key: readFileSync(keyFile), requestCert: true, rejectUnauthorized: false });
(secure ? https.createServer(tls(), provider.callback()) : provider).listen(port, '127.0.0.1');
