package catalog

import (
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/cardcache"
)

// This file writes the list for programs, in the catalog's own form and in that of two drafts.

// StandardPaths are those of the drafts Agentic Resource Discovery and AI Catalog.
var StandardPaths = []string{"/.well-known/ard.json", "/.well-known/ai-catalog.json"}

func byCardURL(a, b *entry) int { return strings.Compare(a.CardURL, b.CardURL) }

func (l listing) serveJSON(w http.ResponseWriter, r *http.Request) error {
	type listed struct {
		ID          string   `json:"id"`
		Name        string   `json:"name"`
		Description string   `json:"description"`
		Version     string   `json:"version"`
		CardURL     string   `json:"cardUrl"`
		Tags        []string `json:"tags"`
	}
	if len(l.words) == 0 { // so there is no rank
		slices.SortFunc(l.found, byCardURL)
	}
	agents := []listed{}
	for _, e := range l.found {
		agents = append(agents, listed{e.ID, e.Card.GetName(), e.Card.GetDescription(), e.Card.GetVersion(), e.CardURL, e.Tags})
	}
	return serveDocument(w, r, map[string][]listed{"agents": agents}, l.lifetime)
}

// ServeStandard answers with the least that both drafts ask for.
func (c *Catalog) ServeStandard(w http.ResponseWriter, r *http.Request) error {
	type listed struct {
		Identifier  string   `json:"identifier"`
		DisplayName string   `json:"displayName"`
		Type        string   `json:"type"`
		URL         string   `json:"url"`
		Description string   `json:"description,omitempty"`
		Tags        []string `json:"tags,omitempty"`
		Queries     []string `json:"representativeQueries,omitempty"`
	}
	type host struct {
		DisplayName string `json:"displayName"`
	}
	document := struct {
		SpecVersion string   `json:"specVersion"`
		Host        host     `json:"host,omitzero"`
		Entries     []listed `json:"entries"`
	}{SpecVersion: "1.0", Entries: []listed{}}
	if len(c.sources) > 0 {
		document.Host.DisplayName = c.sources[0].PublicURL.Hostname()
	}
	entries, lifetime := c.current()
	slices.SortFunc(entries, byCardURL)
	for _, e := range entries {
		var examples []string
		for _, skill := range e.Card.GetSkills() {
			examples = append(examples, skill.GetExamples()...)
		}
		publisher := strings.ReplaceAll(e.publicURL.Hostname(), ":", "-") // An IPv6 address would split the name.
		document.Entries = append(document.Entries, listed{
			"urn:air:" + publisher + ":" + e.ID, e.Card.GetName(), "application/a2a-agent-card+json", e.CardURL,
			e.Card.GetDescription(), e.Tags, first(distinct(examples), maxExamples),
		})
	}
	return serveDocument(w, r, document, lifetime)
}

func serveDocument(w http.ResponseWriter, r *http.Request, document any, lifetime time.Duration) error {
	body, err := json.Marshal(document)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(body)
	cardcache.NewDocument(body, digest[:], lifetime, nil).ServeHTTP(w, r)
	return nil
}
