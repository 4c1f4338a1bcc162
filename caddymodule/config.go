package caddymodule

import (
	"encoding/json"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/rules"
)

// Config holds the options of the a2a handler. Secrets, addresses and file names
// may hold {env.NAME} and {file.PATH}, which are read when the config loads.
type Config struct {
	// Where the agent's card comes from. Required.
	Card *Card `json:"card,omitempty"`
	// The address at which clients reach this handler. Required; it is never
	// taken from a request.
	PublicURL string `json:"public_url,omitempty"`
	// The agent's name in metrics, logs and the admin API, and the name under
	// which its signing key and task ownership are stored. Default: the public URL.
	Name string `json:"name,omitempty"`
	// Replaces the card's interfaces.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Overrides the card's capabilities, and so what is enforced.
	Capabilities snapshot.Capabilities `json:"capabilities,omitzero"`
	// A card file, or "agent" to ask the agent as each caller. Default: "agent"
	// if the card comes from a URL and has no pin, otherwise none.
	ExtendedCard string `json:"extended_card,omitempty"`
	// How long clients may cache the card and the JWKS. Default: 5m.
	MaxAge *caddy.Duration `json:"max_age,omitempty"`

	// Keys that sign the card side by side. Default: one ES256 key, made once
	// and kept in Caddy's storage.
	SignKeys []SignKey `json:"sign_keys,omitempty"`
	// How often that managed key is replaced. Default: never.
	RotateKey caddy.Duration `json:"rotate_key,omitempty"`
	// Also sign the payloads that the official SDKs verify. Default: true.
	CompatSignatures *bool `json:"compat_signatures,omitempty"`
	// Where the public keys are served. Default: /.well-known/jwks.json.
	JWKSPath string `json:"jwks_path,omitempty"`

	// Security schemes by type and name. A name that the card declares supplies
	// what the card cannot hold; any other adds its scheme to the card.
	APIKey map[string]authn.APIKeyConfig `json:"api_key,omitempty"`
	Basic  map[string]BasicScheme        `json:"basic,omitempty"`
	Bearer map[string]TokenScheme        `json:"bearer,omitempty"`
	OAuth2 map[string]TokenScheme        `json:"oauth2,omitempty"`
	OIDC   map[string]TokenScheme        `json:"oidc,omitempty"`
	MTLS   map[string]MTLSScheme         `json:"mtls,omitempty"`
	// Replaces the card's requirements: a caller meets any one of them. Each names
	// schemes that are all needed, with their scopes.
	Require []authn.Requirement `json:"require,omitempty"`
	// Scopes that single operations need on top.
	Operations []Operation `json:"operations,omitempty"`
	// For each tenant, the requirements of which a caller must also meet one.
	Tenants map[string][]authn.Requirement `json:"tenants,omitempty"`
	// Lets in requests that bring no credential. A wrong one is still refused.
	AllowAnonymous bool `json:"allow_anonymous,omitempty"`
	// Passes credentials on to the agent, which otherwise never sees them.
	ForwardCredentials bool `json:"forward_credentials,omitempty"`

	// Lets through what rules would refuse, and logs and counts it. For a rollout.
	ReportOnly *rules.ReportOnly `json:"report_only,omitempty"`

	// The gateway's own credential towards the agent, for calls and for the card.
	AgentAuthRaw json.RawMessage `json:"agent_auth,omitempty" caddy:"namespace=a2a.agent_auth inline_key=kind"`
	// Tells the agent who calls in a signed token, in the header X-A2A-Identity.
	IdentityToken *IdentityToken `json:"identity_token,omitempty"`
	// Keeps the callers' identity, addresses and own request ids from the agent.
	HideCallers *HideCallers `json:"hide_callers,omitempty"`

	// Methods outside the specification that may pass: JSON-RPC names, or whole
	// gRPC or HTTP+JSON paths.
	ExtensionMethods []string `json:"extension_methods,omitempty"`
	// The largest request body, in bytes. Default: 16 MiB.
	MaxBody int64 `json:"max_body,omitempty"`
	// The memory for all messages over 32 KiB together, in bytes. One caller may
	// hold half of it. Default: 16 times max_body, and at least 256 MiB.
	MaxBuffered int64 `json:"max_buffered,omitempty"`
	// Refuses parts whose media type no default mode or skill accepts.
	EnforceInputModes bool `json:"enforce_input_modes,omitempty"`
	// Settings for keeping each caller to its own tasks and contexts, which is the default.
	IsolateTasks *IsolateTasks `json:"isolate_tasks,omitempty"`
	// Keeps the repeat of a send from the agent, and answers it with the first one's result.
	Deduplicate *Deduplicate `json:"deduplicate,omitempty"`
	// Where ownership, sends and notifications are kept. Default: a file in Caddy's data directory.
	Store *Store `json:"store,omitempty"`
	// Limits on each caller's calls. All that have no plan apply, unless one with a
	// plan replaces them.
	RateLimits []RateLimit `json:"rate_limits,omitempty"`
	// How many calls a caller may have in flight on this Caddy, streams included. Default: 1000.
	MaxCalls int `json:"max_calls,omitempty"`
	// Limits that replace max_calls for some callers, as stream_limits do max_streams.
	CallLimits []OpenLimit `json:"call_limits,omitempty"`
	// How many streams a caller may have open on this Caddy. Default: no limit.
	MaxStreams int `json:"max_streams,omitempty"`
	// Limits that replace max_streams for some callers; the first that matches counts.
	// With any of these and a Redis store, streams are counted across all gateways.
	StreamLimits []OpenLimit `json:"stream_limits,omitempty"`
	// Counts calls and refusals for each caller.
	CallerMetrics *CallerMetrics `json:"caller_metrics,omitempty"`
	// Which webhooks callers may set, and how notifications reach them. Default: the
	// gateway delivers them, by HTTPS to public addresses.
	Webhooks Webhooks `json:"webhooks,omitzero"`
	// Serves the files that the agent has at its own address, through links.
	Files *Files `json:"files,omitempty"`
	// Keep values out of what callers and the agent say, by redacting or refusing.
	Guards []Guard `json:"guards,omitempty"`
	// Keeps a record of each message that enters or leaves.
	Audit *Audit `json:"audit,omitempty"`
	// The silence after which an SSE stream gets a comment; 0 for never.
	// Default: 15s.
	Keepalive *caddy.Duration `json:"keepalive,omitempty"`
	// Serves the bindings and versions that the agent lacks, by translating to
	// its JSON-RPC interface, or else its HTTP+JSON one.
	Bridge bool `json:"bridge,omitempty"`
	// Has the bridge leave out the members and events that A2A 1.0.1 does not
	// define, for clients that refuse them.
	BridgeDropsUnknown bool `json:"bridge_drops_unknown,omitempty"`
	// Serves the agent as an MCP server too.
	MCP *MCP `json:"mcp,omitempty"`
}

// Card says where the agent's card comes from.
type Card struct {
	// A file, the card's URL, or a URL with the well-known card below it.
	Source string `json:"source,omitempty"`
	// Further URLs of the same card, such as those of the agent's replicas. Any one
	// of them will do.
	Alternatives []string `json:"alternatives,omitempty"`
	// How often the card is read if it, or the key set in Trust, is at a URL. Default: 1m.
	// Otherwise the files are read every second.
	Refresh caddy.Duration `json:"refresh,omitempty"`
	// Headers that are sent with the fetch.
	Headers map[string][]string `json:"headers,omitempty"`
	// The file or URL of a JWKS, one of whose keys must have signed the card.
	Trust string `json:"trust,omitempty"`
	// The digest, as `caddy a2a check` prints it, of the only content that is accepted.
	Pin string `json:"pin,omitempty"`
	// Refuses calls once no acceptable card has been read for this long. Default: never.
	MaxStale caddy.Duration `json:"max_stale,omitempty"`
	// Whether the fetch has the credential of agent_auth. Default: only from a URL
	// that is on the host and port of an upstream.
	AgentAuth *bool `json:"agent_auth,omitempty"`
}

// Interface is one interface of the agent.
type Interface struct {
	// JSONRPC, HTTP+JSON or GRPC.
	Binding string `json:"binding,omitempty"`
	// 1.0 or 0.3.
	Version string `json:"version,omitempty"`
	// The agent's own path, with any query that it needs. Default: /. gRPC has none.
	Path   string `json:"path,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// Has the bridge encode a file's bytes twice, as the Python SDK's agents do for
	// HTTP+JSON 0.3.
	Base64Twice bool `json:"base64_twice,omitempty"`
}

// SignKey is a key that signs the card.
type SignKey struct {
	// A private EC, RSA or Ed25519 key, as PEM or JWK.
	File string `json:"file,omitempty"`
	// Default: the JWK's own id, or else the RFC 7638 thumbprint.
	KeyID string `json:"kid,omitempty"`
	// When the key leaves the signatures and the JWKS. Default: never.
	NotAfter time.Time `json:"not_after,omitzero"`
}

// BasicScheme checks HTTP basic authentication.
type BasicScheme struct {
	// Each secret is a hash from `caddy hash-password`.
	Users []authn.Account `json:"users,omitempty"`
}

// MTLSScheme checks client certificates that Caddy has verified.
type MTLSScheme struct {
	// Each caller is a subject alternative name or a SPIFFE id, with no secret.
	Allow []authn.Account `json:"allow,omitempty"`
}

// TokenScheme checks bearer tokens: JWTs, and opaque ones by introspection.
type TokenScheme struct {
	authn.TokenOptions
	// Headers that are sent with each fetch of metadata or keys. A {file.PATH}
	// in them is read anew each time.
	Headers map[string][]string `json:"headers,omitempty"`
	// Has the provider judge the tokens that are no JWT (RFC 7662).
	Introspect *Introspect `json:"introspect,omitempty"`
	// A PEM file of the authorities to trust for the provider, in place of the
	// system's.
	CA string `json:"ca,omitempty"`
	// How often the provider's keys are fetched. Default: 5m.
	Refresh caddy.Duration `json:"refresh,omitempty"`
	// How much longer they serve while that fails. Default: 1h.
	MaxStale caddy.Duration `json:"max_stale,omitempty"`
	// How long an introspection answer serves. Default: 30s.
	IntrospectionCache caddy.Duration `json:"introspection_cache,omitempty"`
}

// Introspect is the gateway's login at the provider.
type Introspect struct {
	ClientID     string `json:"client_id,omitempty"`
	ClientSecret string `json:"client_secret,omitempty"`
	// Default: as discovered.
	URL string `json:"url,omitempty"`
}

// Operation adds scopes to operations.
type Operation struct {
	// "*" stands for each operation that no entry names.
	Names  []string `json:"names,omitempty"`
	Scopes []string `json:"scopes,omitempty"`
}

// IdentityToken says what the gateway's tokens claim besides the caller.
type IdentityToken struct {
	// Who may accept a token: the agent, and any gateway that it presents the token
	// to. Default: the public URL.
	Audiences []string `json:"audiences,omitempty"`
	// How long a token lasts. Default: 5m.
	Lifetime caddy.Duration `json:"lifetime,omitempty"`
}

// IsolateTasks holds the settings of task ownership.
type IsolateTasks struct {
	// Lets every caller reach every task, unless the agent keeps them apart.
	Off bool `json:"off,omitempty"`
	// How long ownership lasts after its last use. Default: 30d.
	Retention caddy.Duration `json:"retention,omitempty"`
	// How long a send waits for the ids of its task after its client has left, and
	// for a store that has failed to take them. Default: 10m.
	WaitForIDs caddy.Duration `json:"wait_for_ids,omitempty"`
	// How many tasks and contexts a caller may have in the store. Default: 1000000.
	MaxTasks int `json:"max_tasks,omitempty"`
}

// Deduplicate holds the settings of deduplication.
type Deduplicate struct {
	// How long a send is remembered. Default: 24h.
	Window caddy.Duration `json:"window,omitempty"`
}

// Store holds task ownership, remembered sends, notifications and, if it is Redis, rate limits.
type Store struct {
	// A file, or a redis://, rediss:// or unix:// URL.
	Location string `json:"location,omitempty"`
	// A PEM file of the authorities to trust for rediss://.
	CA string `json:"ca,omitempty"`
	// The name under which Redis Sentinel knows the master. The URL's host is then a
	// Sentinel, and its login is still the master's.
	Sentinel string `json:"sentinel,omitempty"`
	// The login at the Sentinels. Default: none.
	SentinelUser     string `json:"sentinel_user,omitempty"`
	SentinelPassword string `json:"sentinel_password,omitempty"`
	// Says that the URL's host is a node of a Redis Cluster.
	Cluster bool `json:"cluster,omitempty"`
	// Further Sentinels or nodes, each as host:port, with spaces between them.
	Addresses string `json:"addresses,omitempty"`
}

// RateLimit allows each caller a number of calls in a window.
type RateLimit struct {
	Count  int            `json:"count,omitempty"`
	Window caddy.Duration `json:"window,omitempty"`
	// Counts just these, all together. Default: every operation.
	Operations []string `json:"operations,omitempty"`
	// For its callers, the limit replaces those without a plan on the same operations.
	// Of several that match, the first counts.
	Plan
	// All agents with a rate limit of this name have one count for each caller.
	Shared string `json:"shared,omitempty"`
}

// OpenLimit allows each caller of a plan a number of open calls or streams.
type OpenLimit struct {
	Count int `json:"count,omitempty"`
	Plan
	// All agents with such a limit of this name have one count for each caller. A limit with
	// a name needs no plan, and then takes the place of the plain one.
	Shared string `json:"shared,omitempty"`
}

// Plan says which callers a limit is for.
type Plan struct {
	// Callers that have any of these scopes.
	Scopes []string `json:"scopes,omitempty"`
	// For each scheme, callers by name.
	Callers map[string][]string `json:"callers,omitempty"`
}

// CallerMetrics turns the metrics for each caller on.
type CallerMetrics struct {
	// How many callers get series of their own; the rest count as "other". Default: 100.
	MaxCallers int `json:"max_callers,omitempty"`
}
