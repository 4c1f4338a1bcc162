package catalog

import (
	"html/template"
	"slices"
	"strings"
	"sync"
)

// entry is one version of an agent, made ready for searching and showing.
type entry struct {
	Agent
	// Tags are those of all skills, sorted.
	Tags []string
	// lowerTags and lowerText are what a search looks at, in lower case.
	lowerTags []string
	lowerText string
	// article returns the agent's part of the page.
	article func() (template.HTML, error)
}

func newEntry(agent Agent) *entry {
	e := &entry{Agent: agent, Tags: []string{}}
	texts := []string{agent.Card.GetName(), agent.Card.GetDescription(), agent.Card.GetProvider().GetOrganization()}
	for _, skill := range agent.Card.GetSkills() {
		e.Tags = append(e.Tags, skill.GetTags()...)
		texts = append(append(texts, skill.GetName(), skill.GetDescription()), skill.GetExamples()...)
	}
	slices.Sort(e.Tags)
	e.Tags = slices.Compact(e.Tags)
	for _, tag := range e.Tags {
		e.lowerTags = append(e.lowerTags, strings.ToLower(tag))
	}
	slices.Sort(e.lowerTags)
	e.lowerTags = slices.Compact(e.lowerTags)
	e.lowerText = strings.ToLower(strings.Join(append(texts, e.Tags...), "\n"))
	e.article = sync.OnceValues(e.render)
	return e
}

// search is what a request asks for.
type search struct {
	Text  string
	Tags  []string
	words []string // those of Text, in lower case
}

func (s search) finds(e *entry) bool {
	lacksTag := func(tag string) bool { return !slices.Contains(e.lowerTags, strings.ToLower(tag)) }
	lacksWord := func(word string) bool { return !strings.Contains(e.lowerText, word) }
	return !slices.ContainsFunc(s.Tags, lacksTag) && !slices.ContainsFunc(s.words, lacksWord)
}
