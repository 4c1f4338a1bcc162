// Package uuidtext knows the ways to spell a UUID. An agent that parses ids as UUIDs takes
// all spellings of one for the same task or context, so ownership has to do the same.
package uuidtext

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
)

const (
	hexDigits = 32
	// shortest is a UUID as short as any parser takes it.
	shortest = "0-0-0-0-0"
)

// Canonical returns the UUID that a parser could read in id, in lower case and with
// hyphens. If id is no UUID, it is returned unchanged.
//
// It accepts more than any one parser does. That is the safe side: two ids that the agent
// keeps apart merely cannot have different owners.
func Canonical(id string) (canonical string, isUUID bool) {
	if len(id) < len(shortest) {
		return id, false
	}
	parsed, err := uuid.Parse(id)
	if err != nil {
		parsed, err = uuid.Parse(digitsOf(id))
	}
	if err != nil {
		return id, false
	}
	return parsed.String(), true
}

// Same reports whether two ids are equal, or spell the same UUID.
func Same(a, b string) bool {
	if a == b {
		return true
	}
	a, _ = Canonical(a)
	b, _ = Canonical(b)
	return a == b
}

// IsRandom reports whether id is a UUID of a version with random bits, which nobody makes twice.
func IsRandom(id string) bool {
	parsed, err := uuid.Parse(id)
	return err == nil && (parsed.Version() == 4 || parsed.Version() == 7)
}

// Usual returns the spellings that libraries write for a canonical UUID, starting with
// that one.
func Usual(canonical string) []string {
	spellings := make([]string, 0, 8)
	for _, text := range [...]string{canonical, strings.ToUpper(canonical)} {
		spellings = append(spellings, text, strings.ReplaceAll(text, "-", ""), "{"+text+"}", "urn:uuid:"+text)
	}
	return spellings
}

// digitsOf returns the 32 digits that a lenient parser finds in id. For any other id, it
// returns a text that is no UUID.
func digitsOf(id string) string {
	text := strings.ReplaceAll(strings.ReplaceAll(strings.ToLower(id), "urn:", ""), "uuid:", "")
	grouped := strings.Map(digitOrHyphen, strings.ReplaceAll(strings.Map(asciiDigit, text), "0x", ""))
	digits := strings.ReplaceAll(grouped, "-", "")
	// Python counts 32 characters and then reads them as a number, so a sign, a space or
	// an underscore can take the place of a leading zero.
	countedByPython := utf8.RuneCountInString(strings.ReplaceAll(strings.Trim(text, "{}"), "-", ""))
	if digits != "" && (len(digits) == hexDigits || countedByPython == hexDigits) {
		return padded(digits, hexDigits)
	}
	// Java reads five numbers, each of which may lack its leading zeros.
	widths, groups := [...]int{8, 4, 4, 4, 12}, strings.Split(grouped, "-")
	if len(groups) != len(widths) {
		return ""
	}
	for i, group := range groups {
		if group == "" {
			return ""
		}
		groups[i] = padded(group, widths[i])
	}
	return strings.Join(groups, "-")
}

func padded(digits string, width int) string {
	return strings.Repeat("0", max(0, width-len(digits))) + digits
}

// asciiDigit maps the decimal digits of all scripts to ASCII, as Python reads them all.
// Unicode has them in runs of ten, from zero to nine.
func asciiDigit(r rune) rune {
	if r < utf8.RuneSelf || !unicode.IsDigit(r) {
		return r
	}
	first := r
	for unicode.IsDigit(first - 1) {
		first--
	}
	return '0' + (r-first)%10
}

// digitOrHyphen drops the punctuation that some parser skips. Any other character that is
// no digit or hyphen becomes one that no parser takes.
func digitOrHyphen(r rune) rune {
	switch {
	case strings.ContainsRune("0123456789abcdef-", r):
		return r
	case strings.ContainsRune("{}(),+_", r) || unicode.IsSpace(r) || unicode.IsControl(r):
		return -1
	}
	return '?'
}
