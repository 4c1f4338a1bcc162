// Package mask keeps the gateway's secrets from coming back in the agent's response. Error
// pages and exception texts often quote the request's headers.
//
// Each secret is overwritten with asterisks of the same length, so that no length in the
// response changes, be it Content-Length or that of a protobuf field.
package mask

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"html"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// minLength is the length from which a secret is looked for in every response. A shorter one
	// could be a word of an ordinary answer, so it is masked only in an HTTP error.
	minLength        = 8
	minLengthInError = 4
	// minRunLength is the length from which a part of a secret is masked by itself in every
	// response. An agent may escape the punctuation between such parts in more ways than can be listed.
	minRunLength = 12
)

// pattern is a text to mask.
type pattern struct {
	text []byte
	// enough is how much of the text's beginning makes a match.
	enough int
}

// patterns have the longest first.
type patterns []pattern

// patternsFor returns the patterns for a response. Those for an HTTP error also take what could
// be ordinary words, and the beginning of a secret that an error's text has cut short.
func patternsFor(secrets []string, isError bool) (all patterns) {
	shortest, shortestRun := minLength, minRunLength
	if isError {
		shortest, shortestRun = minLengthInError, minLength
	}
	var texts []string
	for _, secret := range secrets {
		texts = append(texts, formsOf(secret, shortestRun)...)
	}
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, text := range slices.Compact(texts) {
		p := pattern{text: []byte(text), enough: len(text)}
		if isError {
			p.enough = min(len(text), minRunLength)
		}
		if len(text) >= shortest {
			all = append(all, p)
		}
	}
	return all
}

// formsOf returns the texts that give away a header's value, or a part of it.
func formsOf(value string, shortestRun int) (forms []string) {
	scheme, secret, hasScheme := strings.Cut(value, " ")
	isBasic := strings.EqualFold(scheme, "Basic")
	if !hasScheme {
		secret = value
	} else if len(secret) < minLength || !isBasic && !strings.EqualFold(scheme, "Bearer") { // the first word may be secret too
		forms = append(forms, value)
	}
	if isBasic {
		forms = append(forms, passwordIn(secret))
	}
	forms = append(forms, secret)
	if strings.TrimLeft(secret, neverEscaped) == "" {
		return forms
	}
	quoted, _ := json.Marshal(secret) // a string always encodes
	inQuery := url.QueryEscape(secret)
	forms = append(forms, string(quoted[1:len(quoted)-1]), inQuery, html.EscapeString(secret),
		strings.ReplaceAll(secret, "/", `\/`),     // as PHP writes JSON
		strings.ReplaceAll(secret, "+", `\u002B`), // as .NET does
		strings.ReplaceAll(inQuery, "%2F", "/"),   // as Python quotes for a URL
	)
	// In a value of several words, such as an AWS signature, only the long runs of the last are
	// sure to be secret.
	if i := strings.LastIndexByte(secret, ' '); i >= 0 {
		secret, shortestRun = secret[i+1:], minRunLength
	}
	for run := range strings.FieldsFuncSeq(secret, mayBeEscaped) {
		if len(run) >= shortestRun {
			forms = append(forms, run)
		}
	}
	return forms
}

// passwordIn returns the password in a credential of HTTP basic, or "" if that is malformed.
func passwordIn(credential string) string {
	_, password, _ := (&http.Request{Header: http.Header{"Authorization": {"Basic " + credential}}}).BasicAuth()
	return password
}

const neverEscaped = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

func mayBeEscaped(r rune) bool { return !strings.ContainsRune(neverEscaped, r) }

// mask overwrites each match that starts before the position end. Matches may overlap, so all
// are found before any is overwritten.
func (all patterns) mask(data []byte, end int) {
	var matches [][]byte
	for _, p := range all {
		for from := 0; ; {
			i := bytes.Index(data[from:], p.text[:p.enough])
			if i < 0 || from+i >= end {
				break
			}
			start := from + i
			from = start + p.enough
			for from < len(data) && from-start < len(p.text) && data[from] == p.text[from-start] {
				from++
			}
			matches = append(matches, data[start:from])
		}
	}
	for _, match := range matches {
		copy(match, bytes.Repeat([]byte{'*'}, len(match)))
	}
}

// openEnd returns the position from which data is the beginning of a pattern, or its length.
func (all patterns) openEnd(data []byte) int {
	end := len(data)
	for _, p := range all {
		for start := max(0, len(data)-len(p.text)+1); start < end; start++ {
			if data[start] == p.text[0] && bytes.HasPrefix(p.text, data[start:]) {
				end = start
			}
		}
	}
	return end
}

func (all patterns) maskText(text string) string {
	if len(all) == 0 || len(text) < all[len(all)-1].enough {
		return text
	}
	data := []byte(text)
	all.mask(data, len(data))
	return string(data)
}

// Error returns err, or another if its text has a secret. A transport quotes a response
// that it cannot parse.
func Error(err error, secrets []string) error {
	if masked := patternsFor(secrets, false).maskText(err.Error()); masked != err.Error() {
		return errors.New(masked)
	}
	return err
}
