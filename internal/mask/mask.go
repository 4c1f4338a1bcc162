// Package mask keeps the gateway's secrets from coming back in the agent's response. Error
// pages and exception texts often quote the request's headers.
//
// Each secret is overwritten with asterisks of the same length, so that no length in the
// response changes, be it Content-Length or that of a protobuf field.
package mask

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"net/url"
	"slices"
	"strings"
)

const (
	// minLength is the length from which a secret is looked for in every response. A shorter one
	// could be a word of an ordinary answer, so it is masked only in an HTTP error.
	minLength        = 8
	minLengthInError = 4
	// minRunLength is the length from which a part of a secret is masked by itself. An agent may
	// escape the punctuation between such parts in more ways than can be listed.
	minRunLength = 12
)

// patterns are the texts to mask, with the longest first.
type patterns [][]byte

func patternsFor(secrets []string, shortest int) (all patterns) {
	var texts []string
	for _, secret := range secrets {
		texts = append(texts, formsOf(secret)...)
	}
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, text := range slices.Compact(texts) {
		if len(text) >= shortest {
			all = append(all, []byte(text))
		}
	}
	return all
}

// formsOf returns the texts that give away a header's value, or a part of it.
func formsOf(value string) (forms []string) {
	scheme, secret, hasScheme := strings.Cut(value, " ")
	if !hasScheme {
		secret = value
	} else if len(secret) < minLength {
		forms = append(forms, value)
	}
	if login, err := base64.StdEncoding.DecodeString(secret); strings.EqualFold(scheme, "Basic") && err == nil {
		_, password, _ := strings.Cut(string(login), ":")
		forms = append(forms, password)
	}
	forms = append(forms, secret)
	if !strings.ContainsFunc(secret, mayBeEscaped) {
		return forms
	}
	quoted, _ := json.Marshal(secret) // a string always encodes
	forms = append(forms, string(quoted[1:len(quoted)-1]), strings.ReplaceAll(secret, "/", `\/`), url.QueryEscape(secret), html.EscapeString(secret))
	// In a value of several words, such as an AWS signature, only the last is sure to be secret.
	for run := range strings.FieldsFuncSeq(secret[strings.LastIndexByte(secret, ' ')+1:], mayBeEscaped) {
		if len(run) >= minRunLength {
			forms = append(forms, run)
		}
	}
	return forms
}

func mayBeEscaped(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

// mask overwrites each pattern that starts before the position end.
func (all patterns) mask(data []byte, end int) {
	for _, pattern := range all {
		for from := 0; ; {
			i := bytes.Index(data[from:], pattern)
			if i < 0 || from+i >= end {
				break
			}
			start := from + i
			from = start + len(pattern)
			copy(data[start:from], bytes.Repeat([]byte{'*'}, len(pattern)))
		}
	}
}

// openEnd returns the position from which data is the beginning of a pattern, or its length.
func (all patterns) openEnd(data []byte) int {
	end := len(data)
	for _, pattern := range all {
		for start := max(0, len(data)-len(pattern)+1); start < end; start++ {
			if data[start] == pattern[0] && bytes.HasPrefix(pattern, data[start:]) {
				end = start
			}
		}
	}
	return end
}

func (all patterns) maskText(text string) string {
	if len(all) == 0 || len(text) < len(all[len(all)-1]) {
		return text
	}
	data := []byte(text)
	all.mask(data, len(data))
	return string(data)
}

// Error returns err, or another if its text has a secret. A transport quotes a response
// that it cannot parse.
func Error(err error, secrets []string) error {
	if masked := patternsFor(secrets, minLength).maskText(err.Error()); masked != err.Error() {
		return errors.New(masked)
	}
	return err
}
