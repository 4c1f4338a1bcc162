package catalog

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// Limits on what the page shows. The card, to which it links, has the rest.
const (
	maxLabel    = 100  // bytes of a name or a tag
	maxText     = 2000 // bytes of any other text
	maxListed   = 50   // skills, interfaces or calls, and a skill's examples on the agent's own page
	maxExamples = 5    // of a skill in the list
	maxChips    = 16   // tags in one row of the list
	maxOwnChips = 500  // tags on the agent's own page
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	style string

	templates = template.Must(template.New("page").Funcs(template.FuncMap{
		"label":      func(text string) string { return wire.Clip(text, maxLabel) },
		"text":       func(text string) string { return wire.Clip(text, maxText) },
		"tag":        func(text string) string { return wire.Clip(strings.ToLower(text), maxLabel) },
		"examples":   func(all []string, most int) shown[string] { return some(distinct(all), most) },
		"scopes":     listed[string],
		"skills":     listed[*a2apb.AgentSkill],
		"interfaces": listed[*a2apb.AgentInterface],
		"servers":    listed[MCPServer],
		"calls":      listed[call],
		"isLink":     isLink,
	}).Parse(pageSource))

	styleDigest = sha256.Sum256([]byte(style))
	// contentPolicy lets the page load and run nothing. Only its own style applies.
	contentPolicy = "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleDigest[:]) + "'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

func first[T any](all []T, most int) []T { return all[:min(len(all), most)] }

// shown is the beginning of a list, and the number of the rest.
type shown[T any] struct {
	Items []T
	More  int
}

func some[T any](all []T, most int) shown[T] {
	return shown[T]{first(all, most), max(0, len(all)-most)}
}

func listed[T any](all []T) shown[T] { return some(all, maxListed) }

func isLink(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && u.User == nil && len(address) <= maxText
}

// filter is a link that adds a tag to the search, or takes a chosen one out.
type filter struct {
	Tag, Link string
	Count     int
	Chosen    bool
}

// article is one agent on the page.
type article struct {
	*entry
	*details
	Chips   shown[filter]
	IsAlone bool
}

func (l listing) servePage(w http.ResponseWriter, sharedMCP string) (err error) {
	page := struct {
		listing
		Style     template.CSS
		Filters   shown[filter]
		Articles  []article
		Total     int
		SharedMCP string
		Configs   shown[sharedConfig]
	}{listing: l, Style: template.CSS(style), Total: len(l.all), SharedMCP: sharedMCP} //nolint:gosec // the style is our own
	for _, e := range l.found {
		a := article{entry: e, IsAlone: l.Agent != ""}
		a.details, err = e.details()
		if err != nil {
			return err
		}
		tags := some(e.Tags, maxChips)
		if a.IsAlone {
			tags = some(e.Tags, maxOwnChips)
		}
		for _, tag := range tags.Items {
			a.Chips.Items = append(a.Chips.Items, filter{Tag: tag, Link: l.link(slices.Concat(l.Tags, []string{tag}))})
		}
		a.Chips.More = tags.More
		page.Articles = append(page.Articles, a)
	}
	if l.Agent == "" {
		page.Filters = l.filters()
	}
	if l.Agent == "" && sharedMCP != "" {
		configs, err := sharedConfigs(l.all, sharedMCP)
		if err != nil {
			return err
		}
		page.Configs = some(configs, maxChips)
	}

	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", fmt.Sprintf("public, max-age=%.0f", l.lifetime.Seconds()))
	if l.Agent != "" && len(l.found) == 0 {
		w.WriteHeader(http.StatusNotFound)
	}
	_ = templates.Execute(w, page) // only a client that has left can make this fail
	return nil
}

// link returns the address of the same search with other tags.
func (s search) link(tags []string) string {
	query := url.Values{"tag": distinct(tags)}
	if s.Text != "" {
		query.Set("q", s.Text)
	}
	return "?" + query.Encode()
}

// filters returns the chosen tags, and then those that most of the agents found have.
func (l listing) filters() (filters shown[filter]) {
	counts, spellings := map[string]int{}, map[string]string{}
	for _, e := range l.found {
		for i, tag := range e.index.tags {
			counts[tag], spellings[tag] = counts[tag]+1, cmp.Or(spellings[tag], e.Tags[i])
		}
	}
	for i, tag := range l.Tags {
		filters.Items = append(filters.Items, filter{Tag: tag, Link: l.link(slices.Concat(l.Tags[:i], l.Tags[i+1:])), Chosen: true})
		delete(counts, l.tags[i])
	}
	if len(l.found) < 2 { // there is nothing to narrow down
		return filters
	}
	byUse := some(slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) }), maxChips)
	for _, tag := range byUse.Items {
		filters.Items = append(filters.Items, filter{Tag: spellings[tag], Link: l.link(slices.Concat(l.Tags, []string{spellings[tag]})), Count: counts[tag]})
	}
	filters.More = byUse.More
	return filters
}
