// Package catalog lists the agents of a site from their public cards: as a page for a
// browser, and as JSON for everyone else. The site's MCP address searches it too.
//
// A card is not trusted. Its text goes through html/template into the page, and through
// this package's own quoting into the commands that the page offers.
package catalog

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/munnerz/goautoneg"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	maxQuery = 8 << 10
	maxAge   = time.Minute
)

// Agent is what anyone may know of an agent.
type Agent struct {
	// Card is the public card, or nil while the agent takes no calls. A card never changes, and all else but
	// Signed changes only with it.
	Card   *a2apb.AgentCard
	Signed bool
	Policy Policy
	// NeedsToken says that only a caller with a token gets through.
	NeedsToken bool
	// MCP has the agent's MCP server for each tenant.
	MCP []MCPServer
}

// Policy is the part of [authn.Policy] that says what a caller has to bring.
type Policy interface {
	WaysToSend(tenant string) [][]authn.Need
	FurtherScopes() map[protocol.Operation][]string
	AllowsAnonymous() bool
	HasAudience(audience string) bool
}

// MCPServer is an address for MCP clients.
type MCPServer struct{ Tenant, URL string }

// Source is one of a catalog's agents.
type Source struct {
	PublicURL *url.URL
	// Describe tells how the agent is now.
	Describe func() Agent
}

// Catalog lists a fixed set of agents.
type Catalog struct {
	sources []Source
	ids     []string
	// sharedMCP is the URL of the MCP server for all agents, or "".
	sharedMCP string
	// entries holds the latest entry of each agent.
	entries []atomic.Pointer[entry]
}

// New returns a catalog. sharedMCP is the URL of the MCP server for all its agents, or "".
func New(sources []Source, sharedMCP string) *Catalog {
	return &Catalog{sources: sources, ids: idsOf(sources), sharedMCP: sharedMCP, entries: make([]atomic.Pointer[entry], len(sources))}
}

// ID returns the short name of a source, by its position.
func (c *Catalog) ID(source int) string { return c.ids[source] }

// current returns the entries of the agents that have a card, and how long clients may keep a list of them.
func (c *Catalog) current() (entries []*entry, lifetime time.Duration) {
	for i, source := range c.sources {
		agent := source.Describe()
		if agent.Card == nil {
			continue
		}
		e := c.entries[i].Load()
		if e == nil || e.Card != agent.Card || e.Signed != agent.Signed {
			e = newEntry(c.ids[i], source.PublicURL, agent)
			c.entries[i].Store(e)
		}
		entries = append(entries, e)
	}
	if len(entries) == 0 || len(entries) < len(c.sources) { // The others may be there in a second.
		return entries, 0
	}
	return entries, maxAge
}

// Serve answers with the agent in ?agent=, or else those that have all the tags in ?tag= and all the words in ?q=.
func (c *Catalog) Serve(w http.ResponseWriter, r *http.Request) error {
	if len(r.URL.RawQuery) > maxQuery { // each link on the page repeats it
		http.Error(w, fmt.Sprintf("the query is longer than %d bytes", maxQuery), http.StatusRequestURITooLong)
		return nil
	}
	query := r.URL.Query()
	s, err := newSearch(query.Get("q"), query["tag"])
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return nil
	}
	all, lifetime := c.current()
	l := listing{search: s, Agent: query.Get("agent"), all: all, lifetime: lifetime}
	l.found, _ = s.among(all)
	if l.Agent != "" {
		l.found = slices.DeleteFunc(slices.Clone(all), func(e *entry) bool { return e.ID != l.Agent })
	}

	w.Header().Add("Vary", "Accept")
	if isBrowser(r) {
		return l.servePage(w, c.sharedMCP)
	}
	if l.Agent != "" && len(l.found) == 0 {
		http.Error(w, "there is no such agent here now", http.StatusNotFound)
		return nil
	}
	return l.serveJSON(w, r)
}

// listing is the answer to one request.
type listing struct {
	search
	// Agent is the id that is asked for, or "".
	Agent      string
	all, found []*entry
	lifetime   time.Duration
}

// javaDefault begins the Accept header that Java's HttpURLConnection sends unless it is told otherwise.
const javaDefault = "text/html, image/gif, image/jpeg"

func isBrowser(r *http.Request) bool {
	accept := r.Header.Get("Accept")
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && !strings.HasPrefix(accept, javaDefault) &&
		goautoneg.Negotiate(accept, []string{"application/json", "text/html"}) == "text/html"
}
