// Package keyline reads the words that follow an API key: its scopes, and the attributes
// not_after= and id=. The Caddyfile, keys_file and `caddy a2a apikey` share that syntax.
// Errors never quote a word, as a misplaced one may be a secret.
package keyline

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The attributes, as they are written before their values.
const (
	notAfterPrefix = "not_after="
	idPrefix       = "id="
)

// Grant is what a line says about its key.
type Grant struct {
	Scopes []string
	// NotAfter is the last moment at which the key works, or zero.
	NotAfter time.Time
	ID       string
}

// Parse reads the words after a key, which may come in any order.
func Parse(words []string) (g Grant, err error) {
	for _, word := range words {
		end, isEnd := strings.CutPrefix(word, notAfterPrefix)
		id, isID := strings.CutPrefix(word, idPrefix)
		switch {
		case isEnd && !g.NotAfter.IsZero(), isID && g.ID != "":
			err = errors.New("an attribute is given twice")
		case isEnd:
			g.NotAfter, err = ParseEnd(end)
		case isID:
			g.ID, err = id, CheckID(id)
		case ResemblesAttribute(word):
			err = ErrMistyped
		default:
			g.Scopes = append(g.Scopes, word)
		}
		if err != nil {
			return g, err
		}
	}
	return g, nil
}

// Words returns what Parse reads as g.
func (g Grant) Words() []string {
	words := slices.Clone(g.Scopes)
	if !g.NotAfter.IsZero() {
		words = append(words, notAfterPrefix+g.NotAfter.UTC().Format(time.RFC3339))
	}
	if g.ID != "" {
		words = append(words, idPrefix+g.ID)
	}
	return words
}

// ParseEnd reads an RFC 3339 time, or a date, which stands for the end of that day in UTC.
func ParseEnd(text string) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.Add(24*time.Hour - time.Second), nil
	}
	if moment, err := time.Parse(time.RFC3339, text); err == nil && !moment.IsZero() {
		return moment, nil
	}
	return time.Time{}, errors.New("not_after= takes a date such as 2030-01-31, or a time with its zone such as 2030-01-31T18:00:00Z")
}

var validID = regexp.MustCompile(`^[\w.:-]{1,64}$`)

// CheckID refuses a label that is not short and plain.
func CheckID(id string) error {
	if !validID.MatchString(id) {
		return errors.New("id= takes 1 to 64 ASCII letters, digits, dots, colons, hyphens and underscores")
	}
	return nil
}

// The errors for a word that [ResemblesAttribute].
var (
	ErrMistyped  = errors.New("a word looks like an attribute or a date, but a key's attributes are not_after=<date or time> and id=<label>, without spaces")
	ErrMisplaced = errors.New("an attribute stands where the caller or the key is due; expected <caller> <key> [<scopes...>] [not_after=<date or time>] [id=<label>]")
)

const (
	// endWords give away an end even without "=", and otherNames only with it.
	endWords   = `not?[_-]?af[ter]{1,4}|expir(es|y|ation)([_-]?(at|on|in|date))?|valid[_-]?(until|till|to)`
	otherNames = `[a-z]{1,4}[_-]?af[ter]{2,4}|expir[a-z_-]{0,12}|exp|ends?|until|ttl|id|idd|di|kid|key[_-]?id`
	date       = `\d{4}[-/.]\d\d?[-/.]\d\d?([T_].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d`
)

var (
	attributeName = regexp.MustCompile(`(?i)^-*((` + endWords + `)(=|:\d)|(` + otherNames + `)=)`)
	strayPart     = regexp.MustCompile(`(?i)^(-*(` + endWords + `):?|=.*|([\w-]+=)?(` + date + `)|[\w-]+=\d+[hdwy]|\d\d?:\d\d(:\d\d.*)?)$`)
)

// NamesAttribute reports whether a word starts as an attribute does, however that is spelled.
func NamesAttribute(word string) bool { return attributeName.MatchString(word) }

// ResemblesAttribute reports whether a word would better not be taken for a scope. A scope
// may hold "=", as in role=admin. So this goes by the names that people give to a key's end
// and label, and by a value that is a date or a duration, whatever its name.
func ResemblesAttribute(word string) bool { return NamesAttribute(word) || strayPart.MatchString(word) }
