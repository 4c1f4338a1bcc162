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
	maxListed   = 50   // skills, interfaces, or ways to authenticate
	maxExamples = 5    // of a skill
	maxChips    = 16   // tags in one row
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	style string

	templates = template.Must(template.New("page").Funcs(template.FuncMap{
		"label":    func(text string) string { return wire.Clip(text, maxLabel) },
		"text":     func(text string) string { return wire.Clip(text, maxText) },
		"chips":    func(tags []string) []string { return first(tags, maxChips) },
		"examples": func(all []string) []string { return first(all, maxExamples) },
		"isLink":   isLink,
	}).Parse(pageSource))

	styleDigest = sha256.Sum256([]byte(style))
	// contentPolicy lets the page load and run nothing. Only its own style applies.
	contentPolicy = "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleDigest[:]) + "'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

func first[T any](all []T, most int) []T { return all[:min(len(all), most)] }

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

func servePage(w http.ResponseWriter, s search, entries []*entry, total int) error {
	slices.SortFunc(entries, func(a, b *entry) int {
		return cmp.Or(strings.Compare(strings.ToLower(a.Card.GetName()), strings.ToLower(b.Card.GetName())), strings.Compare(a.CardURL, b.CardURL))
	})
	articles := make([]template.HTML, len(entries))
	for i, e := range entries {
		var err error
		articles[i], err = e.article()
		if err != nil {
			return err
		}
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", fmt.Sprintf("public, max-age=%.0f", maxAge.Seconds()))
	_ = templates.Execute(w, struct { // only a client that has left can make this fail
		Style    template.CSS
		Search   search
		Filters  []filter
		Articles []template.HTML
		Total    int
	}{template.CSS(style), s, s.filters(entries), articles, total}) //nolint:gosec // the style is our own
	return nil
}

// filters returns the chosen tags, and then those that most of the entries have.
func (s search) filters(entries []*entry) (filters []filter) {
	link := func(tags []string) string {
		query := url.Values{"tag": tags}
		if s.Text != "" {
			query.Set("q", s.Text)
		}
		return "?" + query.Encode()
	}
	counts := map[string]int{}
	for _, e := range entries {
		for _, tag := range e.lowerTags {
			counts[tag]++
		}
	}
	for i, tag := range s.Tags {
		filters = append(filters, filter{Tag: tag, Link: link(slices.Concat(s.Tags[:i], s.Tags[i+1:])), Chosen: true})
		delete(counts, strings.ToLower(tag))
	}
	if len(entries) < 2 { // there is nothing to narrow down
		return filters
	}
	byUse := func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) }
	for _, tag := range first(slices.SortedFunc(maps.Keys(counts), byUse), maxChips) {
		filters = append(filters, filter{Tag: tag, Link: link(slices.Concat(s.Tags, []string{tag})), Count: counts[tag]})
	}
	return filters
}

func (e *entry) render() (template.HTML, error) {
	card, ways := e.Card, waysIn(e.Card)
	skills, interfaces := card.GetSkills(), card.GetSupportedInterfaces()
	var article strings.Builder
	err := templates.ExecuteTemplate(&article, "agent", struct {
		*entry
		Skills     []*a2apb.AgentSkill
		Interfaces []*a2apb.AgentInterface
		Servers    []MCPServer
		Ways       []way
		// IsCut says that the card has more of any of these.
		IsCut bool
		// HasTenants says that Ways may not be enough, as a tenant's requirements are not public.
		HasTenants      bool
		Curl, MCPConfig string
	}{
		e, first(skills, maxListed), first(interfaces, maxListed), first(e.MCP, maxListed), first(ways, maxListed),
		max(len(skills), len(interfaces), len(ways)) > maxListed,
		slices.ContainsFunc(interfaces, func(i *a2apb.AgentInterface) bool { return i.GetTenant() != "" }),
		curlCommand(card, ways[0]), mcpConfig(e.Agent, ways[0]),
	})
	return template.HTML(article.String()), err //nolint:gosec // the template has escaped it
}
