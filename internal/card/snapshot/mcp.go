package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/front/mcp"
	"github.com/caddya2a/caddy-a2a/internal/step/bridge"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// ResourceMetadataPath is where the protected resource metadata (RFC 9728) is
// served, below the public URL.
const ResourceMetadataPath = "/.well-known/oauth-protected-resource"

// MCP holds the settings for MCP clients.
type MCP struct {
	// Path needs no escaping, and has no trailing slash.
	Path string
	// Wait is how long a send waits for its task to end.
	Wait time.Duration
	// Origins are those of the web pages that may call, in lower case.
	Origins []string
	// OwnLists says that the gateway lists each caller's tasks, whether or not the agent can.
	OwnLists bool
}

// MCPAddress is where one tenant, or an agent without tenants, is served as an MCP server.
type MCPAddress struct {
	// Path is not escaped, and is below the public URL.
	Path   string
	URL    string
	Tenant string
	// IsShortcut says that the path does not name the tenant, which has a full address too.
	IsShortcut bool
	// Resource is what an OAuth client is told to get a token for.
	Resource string
	Server   *mcp.Server
	// Lists says that the server has the tool that lists tasks.
	Lists bool
	// Agent is the agent's interface that tools call.
	Agent *protocol.Endpoint
	// Snapshot enforces those calls. Its challenges are for this address.
	Snapshot *Snapshot
}

// MCPAt returns the address that has a path, or nil.
func (s *Snapshot) MCPAt(path string) *MCPAddress {
	for _, address := range s.MCP {
		if strings.TrimSuffix(path, "/") == address.Path {
			return address
		}
	}
	return nil
}

// mcpAddresses is called for a snapshot that is otherwise complete.
func (c *Config) mcpAddresses(s *Snapshot) (addresses []*MCPAddress, _ error) {
	native := slices.DeleteFunc(slices.Clone(s.endpoints), func(e protocol.Endpoint) bool { return e.Via != nil })
	reachable, err := bridge.Endpoints(native, false)
	if err != nil {
		return nil, errors.New("`mcp` needs an agent with a JSON-RPC or HTTP+JSON interface; if it has one, write `interface <binding> <version> <path>`")
	}
	var vias []*protocol.Endpoint
	for _, e := range reachable {
		known := slices.ContainsFunc(vias, func(via *protocol.Endpoint) bool { return via.Tenant == e.Tenant })
		if e.Binding == protocol.JSONRPC && e.Version == protocol.V1 && !known {
			vias = append(vias, cmp.Or(e.Via, &e))
		}
	}
	for _, via := range vias {
		addresses = append(addresses, c.mcpAddress(s, via, via.Tenant))
	}
	if len(vias) == 1 && vias[0].Tenant != "" { // the only tenant need not be named
		addresses = append(addresses, c.mcpAddress(s, vias[0], ""))
	}
	for _, address := range addresses {
		if c.serves(s, address.Path) {
			return nil, fmt.Errorf("`mcp` would hide what the agent has at %s; choose another path, as in `mcp /tools`", address.Path)
		}
	}
	return addresses, nil
}

// mcpAddress returns the address that leads to one of the agent's interfaces. Unless the
// segment is empty, it follows the configured path.
func (c *Config) mcpAddress(s *Snapshot, via *protocol.Endpoint, segment string) *MCPAddress {
	path, escaped := c.MCP.Path, c.MCP.Path
	if segment != "" {
		path, escaped = path+"/"+segment, path+"/"+url.PathEscape(segment)
	}
	public := c.PublicURL.String()
	address := &MCPAddress{Path: path, URL: public + escaped, Tenant: via.Tenant, IsShortcut: segment != via.Tenant, Agent: via, Snapshot: new(*s)}

	// A provider makes the resource the token's audience, so it has to be one that is accepted.
	resources := []string{address.URL, public + c.MCP.Path, public, public + "/"}
	address.Resource = resources[max(0, slices.IndexFunc(resources, s.Auth.HasAudience))]

	address.Snapshot.Auth = s.Auth.AsResource(public+ResourceMetadataPath+escaped, protocol.SendMessage, protocol.GetTask)
	address.Lists = c.MCP.OwnLists || via.Version.Traits().HasListTasks
	address.Server = mcp.NewServer(mcp.Config{Card: s.Card, Tenant: via.Tenant, Lists: address.Lists, Wait: c.MCP.Wait})
	return address
}

// serves reports whether a path has a document, or takes A2A calls.
func (c *Config) serves(s *Snapshot, path string) bool {
	u := &url.URL{Path: path}
	return path == c.JWKSPath || s.HasCardAt(u) || slices.ContainsFunc([]string{http.MethodPost, http.MethodGet}, func(method string) bool {
		_, unmatched := s.Router.Match(&http.Request{Method: method, URL: u})
		return unmatched == nil
	})
}
