package harness

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func BearerOf(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// LogsEverything is a gateway whose log has each request that it gets and sends.
func LogsEverything(t *testing.T) *Caddy {
	c := NewCaddy(t)
	c.Global = "debug"
	return c
}

func OIDCBlock(name string, issuer *testkit.Issuer, more string) string {
	return "\noidc " + name + " {\ndiscovery_url " + issuer.DiscoveryURL() + "\naudience " + testkit.Audience + "\n" + more + "\n}\n"
}

// Bridged are all clients that reach an agent behind `bridge`.
var Bridged = slices.Concat(Clients1, BothSDKs(p.V03, p.JSONRPC))

// The API keys of the callers in Partners.
const (
	AliceKey = "alice-key-4f1c9a"
	BobKey   = "bob-key-77d0e2"
)

const Partners = `
	api_key partners {
		key alice {env.ALICE_KEY} use admin
		key bob {env.BOB_KEY} use
	}
`

func Site(agent, options string) string {
	return "http://ADDRESS {\n" + Guard(options) + Proxy(agent) + "}\n"
}

func Guard(options string) string {
	if !strings.Contains(options, "public_url") {
		options += "\npublic_url http://ADDRESS"
	}
	return "a2a {\n" + options + "\n}\n"
}

func Proxy(agent string) string {
	return "@grpc protocol grpc\nreverse_proxy @grpc h2c://" + agent + "\nreverse_proxy " + agent + "\n"
}

// Isolated relies on the default, and Unisolated lets the agent's bytes pass unread.
const (
	Isolated   = Partners + AllowHook
	Unisolated = "\nisolate_tasks off\n"
)

// EachStore runs a test with the option for each kind of store.
func EachStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Run("file", func(t *testing.T) { test(t, "store "+filepath.Join(t.TempDir(), "tasks.db")+"\n") })
	t.Run("Redis", func(t *testing.T) { test(t, "store redis://"+testkit.StartRedis(t).Address+"\n") })
}

const OnLoopback = "\nwebhooks {\nallow 127.0.0.1\n}\n"

const Deduplicated = Isolated + "deduplicate\n"

// Replicated is a site before two replicas. Its proxies are in handle blocks, which Caddy
// would by itself run only once for a request.
func Replicated(t *testing.T, a, b *Agent, options string) string {
	return "http://ADDRESS {\n" + Guard("card http://"+a.Address+" http://"+b.Address+"\n"+options) + `
		@grpc protocol grpc
		handle @grpc {
			reverse_proxy ` + a.withGRPCPort(t) + " " + b.withGRPCPort(t) + ` {
				lb_policy a2a {
					fallback round_robin
				}
			}
		}
		handle {
			reverse_proxy ` + a.Address + " " + b.Address + ` {
				lb_policy a2a round_robin
				transport http {
					keepalive off # or a call could meet a connection that is just closing
				}
			}
		}
	}`
}

const (
	AgentSecret = "gw/Kq7+Xz91mTb4Lr0sVe8a=="
	WithSecrets = "\nagent_auth header X-Agent-Key " + AgentSecret + "\nidentity_token\n"
)

const SharedMCP = "a2a_catalog /agents {\nmcp /mcp\n}\n"
