package catalog

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/caddya2a/caddy-a2a/cardcache"
)

// entry is one version of an agent, made ready for searching and showing.
type entry struct {
	Agent
	ID, CardURL string
	publicURL   *url.URL
	// Tags are those of all skills, sorted, and each in the first of its spellings.
	Tags []string
	// index is what a search looks at.
	index index
	// details returns the part of the page that no request changes.
	details func() (*details, error)
}

func newEntry(id string, publicURL *url.URL, agent Agent) *entry {
	e := &entry{Agent: agent, ID: id, publicURL: publicURL, CardURL: publicURL.String() + cardcache.WellKnownPath}
	for _, skill := range agent.Card.GetSkills() {
		e.Tags = append(e.Tags, skill.GetTags()...)
	}
	e.Tags = distinct(e.Tags)
	slices.SortFunc(e.Tags, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	e.index, e.details = newIndex(e), sync.OnceValues(e.describe)
	return e
}

// distinct leaves out the texts that are blank, or differ from an earlier one only as a search does not mind.
func distinct(texts []string) []string {
	kept, seen := []string{}, map[string]bool{"": true}
	for _, text := range texts {
		if key := folded(text); !seen[key] {
			kept, seen[key] = append(kept, text), true
		}
	}
	return kept
}

// idsOf names each agent after the path of its public URL, or without one after the host. The operator
// chooses that, so no card can take another agent's name, and it stays when a card changes.
func idsOf(sources []Source) []string {
	ids, uses := make([]string, len(sources)), map[string]int{}
	for i, source := range sources {
		u := source.PublicURL
		ids[i] = shortName(cmp.Or(slug(u.EscapedPath()), slug(u.Host)), u.String(), false)
		uses[ids[i]]++
	}
	for i, source := range sources {
		if uses[ids[i]] > 1 {
			ids[i] = shortName(ids[i], source.PublicURL.String(), true)
		}
		for slices.Contains(ids[:i], ids[i]) { // Two agents with names of their own may have one public URL.
			ids[i] = shortName(ids[i], ids[i], true)
		}
	}
	return ids
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

func slug(text string) string {
	return strings.Trim(notInNames.ReplaceAllString(strings.ToLower(text), "-"), "-")
}

// shortName returns a name that is short enough for MCP clients to put before the names of tools. If the name
// is cut or ambiguous, it ends in a hash of a text that is not.
func shortName(name, unambiguous string, isAmbiguous bool) string {
	const longest, hashed = 40, len("-123456")
	if len(name) <= longest && !isAmbiguous {
		return name
	}
	return strings.TrimLeft(fmt.Sprintf("%s-%.3x", strings.TrimRight(name[:min(len(name), longest-hashed)], "-"), sha256.Sum256([]byte(unambiguous))), "-")
}
