// Package catalog lists the agents of a site from their public cards: as a page for a
// browser, and as JSON for everyone else.
//
// A card is not trusted. Its text goes through html/template into the page, and through
// this package's own quoting into the commands that the page offers.
package catalog

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/munnerz/goautoneg"

	"github.com/caddya2a/caddy-a2a/cardcache"
)

const (
	maxQuery = 8 << 10
	maxTags  = 32
	maxWords = 32
	maxAge   = time.Minute
)

// Agent is what anyone may know of an agent.
type Agent struct {
	// Card is the public card, or nil before the first. A card never changes.
	Card    *a2apb.AgentCard
	CardURL string
	Signed  bool
	// MCP has the agent's MCP server for each tenant.
	MCP []MCPServer
}

// MCPServer is an address for MCP clients.
type MCPServer struct{ Tenant, URL string }

// Catalog lists a fixed set of agents.
type Catalog struct {
	agents []func() Agent
	// entries holds the latest entry of each agent.
	entries []atomic.Pointer[entry]
}

// New returns a catalog. Each function tells how one agent is now.
func New(agents []func() Agent) *Catalog {
	return &Catalog{agents: agents, entries: make([]atomic.Pointer[entry], len(agents))}
}

// current returns the entries of the agents that have a card.
func (c *Catalog) current() (entries []*entry) {
	for i, describe := range c.agents {
		agent := describe()
		if agent.Card == nil {
			continue
		}
		e := c.entries[i].Load()
		if e == nil || e.Card != agent.Card || e.Signed != agent.Signed {
			e = newEntry(agent)
			c.entries[i].Store(e)
		}
		entries = append(entries, e)
	}
	return entries
}

// Serve answers with the agents that have all the tags in ?tag=, and all the words in ?q=.
func (c *Catalog) Serve(w http.ResponseWriter, r *http.Request) error {
	if len(r.URL.RawQuery) > maxQuery { // each link on the page repeats it
		http.Error(w, fmt.Sprintf("the query is longer than %d bytes", maxQuery), http.StatusRequestURITooLong)
		return nil
	}
	query := r.URL.Query()
	s := search{Text: query.Get("q"), Tags: query["tag"]}
	s.words = strings.Fields(strings.ToLower(s.Text))
	if len(s.Tags) > maxTags || len(s.words) > maxWords {
		http.Error(w, fmt.Sprintf("at most %d tags and %d words can be asked for", maxTags, maxWords), http.StatusBadRequest)
		return nil
	}
	entries := c.current()
	total := len(entries)
	entries = slices.DeleteFunc(entries, func(e *entry) bool { return !s.finds(e) })

	w.Header().Add("Vary", "Accept")
	if isBrowser(r) {
		return servePage(w, s, entries, total)
	}
	return serveJSON(w, r, entries)
}

// javaDefault begins the Accept header that Java's HttpURLConnection sends unless it is told otherwise.
const javaDefault = "text/html, image/gif, image/jpeg"

func isBrowser(r *http.Request) bool {
	accept := r.Header.Get("Accept")
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && !strings.HasPrefix(accept, javaDefault) &&
		goautoneg.Negotiate(accept, []string{"application/json", "text/html"}) == "text/html"
}

func serveJSON(w http.ResponseWriter, r *http.Request, entries []*entry) error {
	type listed struct {
		Name        string   `json:"name"`
		Description string   `json:"description"`
		Version     string   `json:"version"`
		CardURL     string   `json:"cardUrl"`
		Tags        []string `json:"tags"`
	}
	agents := []listed{}
	for _, e := range entries {
		agents = append(agents, listed{e.Card.GetName(), e.Card.GetDescription(), e.Card.GetVersion(), e.CardURL, e.Tags})
	}
	slices.SortFunc(agents, func(a, b listed) int { return strings.Compare(a.CardURL, b.CardURL) })
	body, err := json.Marshal(map[string][]listed{"agents": agents})
	if err != nil {
		return err
	}
	digest := sha256.Sum256(body)
	cardcache.NewDocument(body, digest[:], maxAge, nil).ServeHTTP(w, r)
	return nil
}
