package gateway

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
	"github.com/caddya2a/caddy-a2a/internal/front/mcp"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// SharedMCP is one MCP address for several agents. It lets nothing through by itself. It only finds out which
// agents a caller is offered, and which one a tool call is for. That agent's gateway then gets the request, and
// treats it as one to its own MCP address.
type SharedMCP struct {
	// URL is the address, and MetadataURL that of its protected resource metadata.
	URL, MetadataURL string
	Members          []Member
	Catalog          *catalog.Catalog
	Server           *mcp.Server

	// Origins are those that any member allows, and MaxBody is the largest of the members'.
	Origins []string
	MaxBody int
	// These bound what a caller can do before a member has its request.
	Throttle *authn.Throttle
	Budget   *buffer.Budget
	Reading  *quota.Tally
}

// Member is an agent with an MCP server.
type Member struct {
	*Gateway
	// ID is the agent's in the catalog.
	ID string
	// Enter brings a request for the handoff's path to [Gateway.ServeHandoff], by the way that a client's would take.
	Enter func(http.ResponseWriter, *http.Request, *Handoff) error
}

// Handoff goes with a request from the shared address to an agent.
type Handoff struct {
	// Path is that of the agent's own MCP address, below its public URL.
	Path string
	// agent is the value of the tool's argument.
	agent string
	group *authn.Group
}

// maxReading is how many requests of one caller may be at the shared address, and not yet at an agent.
const maxReading = 1000

// sharedExchange is one request to the shared address. It is an [mcp.Directory].
type sharedExchange struct {
	*SharedMCP
	// candidates has each tenant of each member that takes calls.
	candidates []candidate
	group      *authn.Group
}

type candidate struct {
	member  *Member
	address *snapshot.MCPAddress
	// agent is the value of the tools' argument.
	agent string
	// isOffered and isUndecided say what the member has made of the caller.
	isOffered, isUndecided bool
}

func (m *SharedMCP) newExchange(r *http.Request) *sharedExchange {
	x := &sharedExchange{SharedMCP: m}
	var policies []*authn.Policy
	for i := range m.Members {
		member := &m.Members[i]
		s := member.awaitSnapshot(r.Context())
		if s == nil {
			continue
		}
		for _, address := range s.MCP {
			if address.IsShortcut {
				continue
			}
			c := candidate{member: member, address: address, agent: member.ID}
			if address.Tenant != "" {
				c.agent += "/" + address.Tenant
			}
			x.candidates, policies = append(x.candidates, c), append(policies, address.Snapshot.Auth)
		}
	}
	x.group = authn.NewGroup(policies, m.URL, m.MetadataURL, m.Throttle)
	return x
}

// ServeMetadata answers a request for the address's protected resource metadata.
func (m *SharedMCP) ServeMetadata(w http.ResponseWriter, r *http.Request) {
	x := m.newExchange(r)
	if !x.group.TakesTokens() && len(x.candidates) > 0 {
		http.NotFound(w, r)
		return
	}
	first := m.Members[0]
	maxAge := first.MaxAge
	if slices.ContainsFunc(m.Members, func(member Member) bool { return member.inForce() == nil }) {
		maxAge = 0
	}
	document, err := resourceMetadata{Resource: m.URL, Name: "Agents", BoundTokens: first.ClientCertificates}.complete(r.Context(), x.group, maxAge)
	if len(x.candidates) == 0 {
		err = errNoCard
	}
	if err != nil {
		(&protocol.Call{Binding: protocol.REST}).WriteError(w, err)
		return
	}
	document.ServeHTTP(w, r)
}

// Serve answers a request, or has a member answer it. In that case the record stays empty, and the error is
// that of [Member.Enter].
func (m *SharedMCP) Serve(w http.ResponseWriter, r *http.Request, client netip.Addr, record *Record) error {
	own := Record{MCP: true, RequestID: identifyRequest(r), Completed: true}
	own.Call = &protocol.Call{Binding: protocol.JSONRPC, Version: protocol.V1, RequestID: own.RequestID}
	x := m.newExchange(r)
	out := &writer{w: w, call: own.Call, caller: &own.Caller}
	refuse := func(rule string, refusal *protocol.Error) error {
		own.Rule, own.Err = rule, refusal
		*record = own
		out.end(withStatus(refusal))
		return nil
	}

	if isPreflight, refusal := checkOrigin(m.Origins, w.Header(), r); refusal != nil {
		return refuse(rules.Protocol, refusal)
	} else if isPreflight {
		w.WriteHeader(http.StatusNoContent)
		return nil
	} else if len(x.candidates) == 0 {
		return refuse(rules.Protocol, errNoCard)
	}
	var refusal *protocol.Error
	own.Caller, refusal = x.authenticate(r, client)
	if refusal != nil {
		return refuse(rules.Auth, refusal)
	}

	// The members have limits of their own, so these end with the handoff.
	key := quotaKey(&own.Caller, client)
	if !m.Reading.Open(key, maxReading) {
		abandonBody(r, w.Header(), true)
		return refuse(rules.Limits, protocol.Errorf(protocol.RateLimited, "a caller may have %d calls open; end one first", maxReading).Retry(time.Second, ""))
	}
	doneReading := sync.OnceFunc(func() { m.Reading.Close(key) })
	defer doneReading()
	memory := m.Budget.Account(key)
	body := memory.Buffer(buffer.Request, m.MaxBody)
	defer body.Release()
	if refusal := readWhole(r, &body, m.MaxBody); refusal != nil {
		abandonBody(r, w.Header(), false)
		return refuse("", refusal)
	}

	agent, listsTasks := mcp.Addressee(body.Bytes(), &memory)
	if to := x.reachable(agent); to != nil && r.Method == http.MethodPost && (!listsTasks || to.address.Lists) {
		doneReading()
		r.ContentLength, r.TransferEncoding = int64(body.Len()), nil
		reader := body.Reader(nil)
		defer reader.Close()
		r.Body = reader
		return to.member.Enter(w, r, &Handoff{Path: to.address.Path, agent: agent, group: x.group})
	}

	out.staged, out.policy = http.Header{}, x.candidates[0].address.Snapshot.Auth // which only marks the answer as private
	served := &mcp.Exchange{Directory: x, RequestID: own.RequestID, Body: &body, Memory: &memory}
	if refusal := m.Server.Serve(out, r, served); refusal != nil {
		return refuse(rules.Protocol, refusal)
	}
	own.MCPMethod, own.Err = served.Method, cmp.Or(served.Refusal, out.refusalByStatus())
	*record = own
	return nil
}

// authenticate finds out what each member makes of the caller. It returns the caller as the first knows it.
func (x *sharedExchange) authenticate(r *http.Request, client netip.Addr) (known authn.Caller, _ *protocol.Error) {
	results, refusal := x.group.Authenticate(r, client)
	for i, result := range results {
		c := &x.candidates[i]
		if known.Anonymous() {
			known = result.Caller
		}
		if _, refusal := checkOrigin(c.member.MCP.Origins, http.Header{}, r); refusal == nil {
			c.isOffered = result.Refusal == nil && c.accepts(result.Caller)
			c.isUndecided = result.Refusal != nil && result.Refusal.Reason == protocol.Unavailable
		}
	}
	return known, refusal
}

// accepts reports whether an authenticated caller may send to the candidate, or at least get its tasks.
func (c *candidate) accepts(caller authn.Caller) bool {
	may := func(op protocol.Operation) bool {
		return c.address.Snapshot.Auth.AuthorizeCall(caller, &protocol.Call{Operation: op, Endpoint: protocol.Endpoint{Tenant: c.address.Tenant}}) == nil
	}
	return (may(protocol.SendMessage) || !caller.Anonymous() && may(protocol.GetTask)) && (!c.member.rules.NeedsToken || caller.Token() != "")
}

// reachable returns the candidate that a call goes to, or nil. One that is undecided says so itself.
func (x *sharedExchange) reachable(agent string) *candidate {
	i := slices.IndexFunc(x.candidates, func(c candidate) bool { return c.agent == agent && (c.isOffered || c.isUndecided) })
	if i < 0 {
		return nil
	}
	return &x.candidates[i]
}

// Offers implements [mcp.Directory].
func (x *sharedExchange) Offers(agent string) bool { return x.reachable(agent) != nil }

// Find implements [mcp.Directory].
func (x *sharedExchange) Find(words string, tags []string) (found mcp.Found, _ error) {
	offered := map[string][]string{} // the agent's values for each id
	for _, c := range x.candidates {
		if c.isOffered {
			offered[c.member.ID] = append(offered[c.member.ID], c.agent)
		} else if c.isUndecided {
			found.Undecided++
		}
	}
	matches, haveAllWords, err := x.Catalog.Find(words, tags, func(id string) bool { return offered[id] != nil })
	found.HaveAllWords = haveAllWords
	for _, match := range matches {
		for _, agent := range offered[match.ID] {
			found.Agents = append(found.Agents, mcp.Listed{Agent: agent, Card: match.Card, Tags: match.Tags})
		}
	}
	return found, err
}

// ServeHandoff is [Gateway.Serve] for a request that the shared address has handed on.
func (g *Gateway) ServeHandoff(w http.ResponseWriter, r *http.Request, handoff *Handoff, client netip.Addr, record *Record, next upstream.Next) {
	record.RequestID = g.identifyRequest(r)
	g.serveMCP(w, r, g.inForce(), handoff, client, record, next)
}
