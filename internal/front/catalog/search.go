package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// This file finds agents by words and tags. Letter case, accents and punctuation have no part in that.

const (
	maxTags  = 32
	maxWords = 32
	// A word of up to shortWord letters has to be found whole, and a longer one may begin another.
	shortWord = 3
)

// accents are the marks on Latin, Greek and Cyrillic letters. The marks of other scripts tell words apart.
var accents = regexp.MustCompile(`[\x{0300}-\x{036f}]`)

// folded returns a text without letter case, accents or spaces at its ends.
func folded(text string) string {
	return strings.TrimSpace(cases.Fold().String(accents.ReplaceAllString(norm.NFKD.String(text), "")))
}

// word matches letters and digits, with the ends of c++ and c#.
var word = regexp.MustCompile(`[\pL\pN][\pL\pN\pM]*(?:\+\+|#\B)?`)

// unspaced matches text in the scripts that do not put spaces between all their words.
var unspaced = regexp.MustCompile(`[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\x{3099}\x{309a}ー]+`)

// wordsOf sets unspaced text apart from the words beside it. It takes the modifier letter ʼ for the apostrophe that it stands in for.
func wordsOf(text string) []string {
	return word.FindAllString(unspaced.ReplaceAllString(strings.ReplaceAll(folded(text), "ʼ", "'"), " $0 "), -1)
}

// hump matches a word with a capital, which may stand within another, as Agent does in WeatherAgent.
var hump = regexp.MustCompile(`\p{Lu}\p{Ll}{3,}`)

// searchable returns the words of some texts, each between spaces.
func searchable(texts ...string) string {
	text := strings.Join(texts, "\n")
	return " " + strings.Join(wordsOf(text+"\n"+strings.Join(hump.FindAllString(text, -1), " ")), " ") + " "
}

// index has an agent's words by where they stand, from the most telling place to the least.
type index struct {
	places [3]string
	tags   []string // folded
}

func newIndex(e *entry) (x index) {
	labels, prose := slices.Clone(e.Tags), []string{e.Card.GetDescription(), e.Card.GetProvider().GetOrganization()}
	for _, skill := range e.Card.GetSkills() {
		labels, prose = append(labels, skill.GetName()), append(append(prose, skill.GetDescription()), skill.GetExamples()...)
	}
	if e.publicURL.Path != "" { // The name of a host says nothing of one agent.
		labels = append(labels, e.ID)
	}
	x.places = [...]string{searchable(e.Card.GetName()), searchable(labels...), searchable(prose...)}
	for _, tag := range e.Tags {
		x.tags = append(x.tags, folded(tag))
	}
	return x
}

// hasWord reports whether searchable words have one, in the singular or the plural.
func hasWord(words, wanted string) bool {
	switch length := utf8.RuneCountInString(wanted); {
	case unspaced.MatchString(wanted):
		return strings.Contains(words, wanted)
	case length <= shortWord:
		return strings.Contains(words, " "+wanted+" ") || length == shortWord && (strings.Contains(words, " "+wanted+"s ") || strings.Contains(words, " "+wanted+"es "))
	case length > shortWord+1 && strings.HasSuffix(wanted, "s") && strings.Contains(words, " "+wanted[:len(wanted)-1]+" "):
		return true
	}
	return strings.Contains(words, " "+wanted)
}

// search is what a request asks for.
type search struct {
	Text string
	Tags []string
	// words are those of Text, and tags are folded.
	words, tags []string
}

func newSearch(text string, tags []string) (search, error) {
	s := search{Text: text, Tags: distinct(tags), words: wordsOf(text)}
	if len(tags) > maxTags || len(s.words) > maxWords {
		return s, fmt.Errorf("at most %d tags and %d words can be asked for", maxTags, maxWords)
	}
	for _, tag := range s.Tags {
		s.tags = append(s.tags, folded(tag))
	}
	return s, nil
}

// among returns the entries with all the tags, the best first: those that have all the words, and those that have only some.
// Among the former, a word in the name outweighs all others. Among the latter, a rare word outweighs those that most have.
func (s search) among(entries []*entry) (withAll, withSome []*entry) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool {
		return slices.ContainsFunc(s.tags, func(tag string) bool { return !slices.Contains(e.index.tags, tag) })
	})
	type rank struct {
		// byPlace counts the words by the most telling place that has them, and rarity sums how rare they are.
		byPlace [3]int
		rarity  float64
	}
	ranks := map[*entry]rank{}
	for _, wanted := range s.words {
		places := map[*entry]int{}
		for _, e := range entries {
			if place := slices.IndexFunc(e.index.places[:], func(words string) bool { return hasWord(words, wanted) }); place >= 0 {
				places[e] = place
			}
		}
		for e, place := range places {
			r := ranks[e]
			r.byPlace[place]++
			r.rarity += float64(len(r.byPlace)-place) / float64(len(places))
			ranks[e] = r
		}
	}
	for _, e := range entries {
		if counts := ranks[e].byPlace; counts[0]+counts[1]+counts[2] == len(s.words) {
			withAll = append(withAll, e)
		} else if ranks[e].rarity > 0 {
			withSome = append(withSome, e)
		}
	}
	byPlace := func(a, b *entry) int {
		ofA, ofB := ranks[a].byPlace, ranks[b].byPlace
		return cmp.Or(slices.Compare(ofB[:], ofA[:]), strings.Compare(a.index.places[0], b.index.places[0]), byCardURL(a, b))
	}
	slices.SortFunc(withAll, byPlace)
	slices.SortFunc(withSome, func(a, b *entry) int { return cmp.Or(cmp.Compare(ranks[b].rarity, ranks[a].rarity), byPlace(a, b)) })
	return withAll, withSome
}

// Match is an agent that [Catalog.Find] has found.
type Match struct {
	ID   string
	Card *a2apb.AgentCard
	Tags []string
}

// Find searches those agents whose ids are offered, and returns the best match first. If none has all the
// words, it returns those with some, since a model tends to write a whole phrase.
func (c *Catalog) Find(text string, tags []string, isOffered func(id string) bool) (matches []Match, haveAllWords bool, _ error) {
	s, err := newSearch(text, tags)
	if err != nil {
		return nil, false, err
	}
	entries, _ := c.current()
	found, withSome := s.among(slices.DeleteFunc(entries, func(e *entry) bool { return !isOffered(e.ID) }))
	haveAllWords = len(found) > 0
	if !haveAllWords {
		found = withSome
	}
	for _, e := range found {
		matches = append(matches, Match{e.ID, e.Card, e.Tags})
	}
	return matches, haveAllWords, nil
}
