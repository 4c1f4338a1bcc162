package gateway

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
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

// maxReading is how many requests of one caller may be arriving at the shared address. After that, the agent's limits hold.
const maxReading = 1000

// sharedExchange is one request to the shared address. It is an [mcp.Directory].
type sharedExchange struct {
	*SharedMCP
	// candidates has each tenant of each member that takes calls.
	candidates []candidate
	group      *authn.Group
	request    *http.Request
	visit      *authn.Visit
	memory     buffer.Account
	body       buffer.Buffer
}

type candidate struct {
	member  *Member
	address *snapshot.MCPAddress
	// agent is the value of the tools' argument.
	agent string
}

func (m *SharedMCP) newExchange(r *http.Request) *sharedExchange {
	x := &sharedExchange{SharedMCP: m, request: r}
	var policies []*authn.Policy
	var waiting []authn.Rules
	for i := range m.Members {
		member := &m.Members[i]
		s := member.awaitSnapshot(r.Context())
		if s == nil {
			waiting = append(waiting, member.Auth)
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
	x.group.Waiting = waiting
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

// Serve answers a request, or has a member answer it. In that case the record has no call, and the error is
// that of [Member.Enter].
func (m *SharedMCP) Serve(w http.ResponseWriter, r *http.Request, client netip.Addr, record *Record) error {
	record.MCP, record.RequestID = true, identifyRequest(r)
	record.Call = &protocol.Call{Binding: protocol.JSONRPC, Version: protocol.V1, RequestID: record.RequestID}
	x, out := m.newExchange(r), &writer{w: w, call: record.Call, caller: &record.Caller}
	defer x.body.Release()

	isPreflight, refusal := checkOrigin(m.Origins, w.Header(), r)
	if isPreflight {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if refusal != nil {
		record.Rule = rules.Protocol
	} else {
		refusal = x.receive(w.Header(), r, client, record)
	}
	if refusal == nil {
		agent, listsTasks := mcp.Addressee(x.body.Bytes(), &x.memory)
		if to := x.reachable(agent); to != nil && r.Method == http.MethodPost && (!listsTasks || to.address.Lists) {
			record.Call = nil
			return x.handOff(w, r, to)
		}
		refusal = x.answer(out, r, record)
	}
	if refusal != nil {
		record.Err = refusal
		out.end(withStatus(refusal))
	}
	return nil
}

// receive authenticates a request, and only then reads its body.
func (x *sharedExchange) receive(response http.Header, r *http.Request, client netip.Addr, record *Record) (refusal *protocol.Error) {
	if len(x.candidates) == 0 {
		return errNoCard
	}
	x.visit, refusal = x.group.Authenticate(r, client)
	if refusal != nil {
		record.Rule = rules.Auth
		return refusal
	}
	record.Caller = x.visit.Caller
	key := quotaKey(&record.Caller, client)
	if !x.Reading.Open(key, maxReading) {
		record.Rule = rules.Limits
		abandonBody(r, response, true)
		return protocol.Errorf(protocol.RateLimited, "a caller may have %d calls open; end one first", maxReading).Retry(time.Second, "")
	}
	defer x.Reading.Close(key)
	x.memory = x.Budget.Account(key)
	x.body = x.memory.Buffer(buffer.Request, x.MaxBody)
	refusal = readWhole(r, &x.body, x.MaxBody)
	if refusal != nil {
		abandonBody(r, response, false)
	}
	return refusal
}

// handOff gives a member the request as it came. The body is freed as the member reads it.
func (x *sharedExchange) handOff(w http.ResponseWriter, r *http.Request, to *candidate) error {
	r.ContentLength, r.TransferEncoding = int64(x.body.Len()), nil
	body := x.body.Reader(nil)
	defer body.Close()
	r.Body = body
	return to.member.Enter(w, r, &Handoff{Path: to.address.Path, agent: to.agent, group: x.group})
}

// answer has the shared server answer. If it returns an error, nothing has been written.
func (x *sharedExchange) answer(out *writer, r *http.Request, record *Record) *protocol.Error {
	out.staged = http.Header{} // The server's answers are to POST, so no cache keeps them.
	served := &mcp.Exchange{Directory: x, RequestID: record.RequestID, Body: &x.body, Memory: &x.memory}
	if refusal := x.Server.Serve(out, r, served); refusal != nil {
		record.Rule = rules.Protocol
		return refusal
	}
	record.MCPMethod, record.Err = served.Method, cmp.Or(served.Refusal, out.refusalByStatus())
	return nil
}

// standing is what a member has made of the caller.
type standing int

const (
	refused standing = iota
	offered
	undecided
)

// standings asks some candidates about the caller.
func (x *sharedExchange) standings(candidates []candidate) []standing {
	var policies []*authn.Policy
	for _, c := range candidates {
		policies = append(policies, c.address.Snapshot.Auth)
	}
	standings := make([]standing, len(candidates))
	for i, result := range x.visit.At(policies...) {
		_, ofOrigin := checkOrigin(candidates[i].member.MCP.Origins, http.Header{}, x.request)
		switch {
		case ofOrigin != nil:
		case result.Refusal == nil && candidates[i].accepts(result.Caller):
			standings[i] = offered
		case result.Refusal != nil && result.Refusal.Reason == protocol.Unavailable:
			standings[i] = undecided
		}
	}
	return standings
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
	i := slices.IndexFunc(x.candidates, func(c candidate) bool { return c.agent == agent })
	if i < 0 || x.standings(x.candidates[i : i+1])[0] == refused {
		return nil
	}
	return &x.candidates[i]
}

// Offers implements [mcp.Directory].
func (x *sharedExchange) Offers(agent string) bool { return x.reachable(agent) != nil }

// Find implements [mcp.Directory].
func (x *sharedExchange) Find(words string, tags []string) (found mcp.Found, _ error) {
	agents := map[string][]string{} // the values of the tools' argument for each id
	for i, standing := range x.standings(x.candidates) {
		switch c := x.candidates[i]; standing {
		case offered:
			agents[c.member.ID] = append(agents[c.member.ID], c.agent)
		case undecided:
			found.Undecided++
		}
	}
	matches, haveAllWords, err := x.Catalog.Find(words, tags, func(id string) bool { return agents[id] != nil })
	found.HaveAllWords = haveAllWords
	for _, match := range matches {
		for _, agent := range agents[match.ID] {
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
