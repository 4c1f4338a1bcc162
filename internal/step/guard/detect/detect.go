// Package detect finds secrets and personal data in text, in time that is linear in its length.
//
// A [Detector] answers two questions. [Detector.Find] says where the values are. [Detector.Tail] says how much
// of the end of a text may be the beginning of one, so that a stream can hold back that much and no more.
//
// The built-in kinds are found in one pass, which looks closely only where a word begins. Regular
// expressions would take many times as long.
package detect

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The built-in kinds of value.
const (
	Secrets    = "secrets"
	CardNumber = "card_number"
	IBAN       = "iban"
	Email      = "email"
	Phone      = "phone"
	SSN        = "us_ssn"
)

// Kinds lists them.
var Kinds = []string{Secrets, CardNumber, IBAN, Email, Phone, SSN}

// Pattern is a kind of the operator's own.
type Pattern struct{ Kind, Expression string }

// Match is where a value is, in bytes.
type Match struct {
	Start, End int
	Kind       string
}

// Detector finds some kinds of value. It is safe for concurrent use.
type Detector struct {
	secrets, cards, ibans, emails, phones, ssns bool
	patterns                                    []pattern
	// numberStart matches each beginning of a number that is looked for. It is nil if none is.
	numberStart *regexp.Regexp
}

// New returns a detector for some of [Kinds] and some patterns.
func New(kinds []string, patterns []Pattern) (*Detector, error) {
	for _, kind := range kinds {
		if !slices.Contains(Kinds, kind) {
			return nil, fmt.Errorf("detect: %.40q is no kind; name any of: %s", kind, strings.Join(Kinds, " "))
		}
	}
	has := func(kind string) bool { return slices.Contains(kinds, kind) }
	d := &Detector{
		secrets: has(Secrets), cards: has(CardNumber), ibans: has(IBAN), emails: has(Email), phones: has(Phone), ssns: has(SSN),
		numberStart: numberStart(kinds),
	}
	for _, p := range patterns {
		compiled, err := compile(p)
		if err != nil {
			return nil, fmt.Errorf("pattern %s: %w", p.Kind, err)
		}
		d.patterns = append(d.patterns, compiled)
	}
	return d, nil
}

// Builtin returns a detector for some of [Kinds].
func Builtin(kinds ...string) *Detector {
	d, err := New(kinds, nil)
	if err != nil {
		panic(err)
	}
	return d
}

// MaxMatches is the most values that are found in one text.
const MaxMatches = 100_000

// ErrTooMany is the error for a text with more.
var ErrTooMany = errors.New("it holds more than 100,000 values that a guard looks for")

// Find returns the values in a text in their order. They may overlap. The key is the name under which the text stands
// in data, or nil. Like a word before it, that can say what a bare number is. The seams are the offsets at
// which the text has been joined from pieces, in their order.
func (d *Detector) Find(text, key []byte, seams []int) ([]Match, error) {
	s := scan{Detector: d, text: text, key: key, seams: seams}
	if s.secrets || s.numberStart != nil {
		s.words()
	}
	if s.emails {
		s.addresses()
	}
	for _, p := range s.patterns {
		for _, at := range p.whole.FindAllIndex(s.text, MaxMatches+1-min(len(s.found), MaxMatches)) {
			s.add(at[0], at[1], p.kind)
		}
	}
	if len(seams) > 0 {
		s.atSeams()
	}
	if s.isFull() {
		return nil, ErrTooMany
	}
	slices.SortStableFunc(s.found, func(a, b Match) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End)) })
	return slices.Compact(s.found), nil
}

// scan is the search of one text.
type scan struct {
	*Detector
	text, key []byte
	found     []Match
	// seams are where the text has been joined. While a value is sought at one, the text before floor does not count.
	seams []int
	floor int
	// noJWTBefore is the end of the last text that began as a JWT does and was none. Looking at
	// that again would take quadratic time.
	noJWTBefore int
}

// add notes a value, and returns its end. It does nothing for an end that is not after the start, and returns 0.
func (s *scan) add(start, end int, kind string) int {
	if end <= start {
		return 0
	}
	s.found = append(s.found, Match{start, end, kind})
	return end
}

func (s *scan) isFull() bool { return len(s.found) > MaxMatches }

// at returns a byte of the text, or 0 outside of it.
func (s *scan) at(i int) byte {
	if i < s.floor || i >= len(s.text) {
		return 0
	}
	return s.text[i]
}

// words tries each place at which a word or a number begins.
func (s *scan) words() {
	text := s.text
	for i := 0; i < len(text); {
		c := text[i]
		if !beginsValue[c] {
			i++
			continue
		}
		end := i + alphanumeric.span(text[i:])
		switch {
		case c == '\\':
			end = i + escapeLength(text[i:])
		case letter[c] && !digit[s.at(i+2)] && !s.mayBeginSecret(i, end): // as most words do not
		case s.isFull():
			return
		default:
			end = max(end, s.valueAt(i))
		}
		i = max(end, i+1)
	}
}

var beginsValue = newAlphabet(capitals + smallLetters + digits + `+(-\`)

// valueAt notes the value that begins at an offset, and returns its end or 0.
func (s *scan) valueAt(i int) (end int) {
	if s.secrets {
		end = s.secretAt(i)
	}
	if end == 0 {
		end = s.numberOrIBANAt(i)
	}
	return end
}

func (s *scan) numberOrIBANAt(i int) (end int) {
	switch c := s.text[i]; {
	case s.ibans && letter[c] && digit[s.at(i+2)]:
		return s.add(i, s.ibanAt(i), IBAN)
	case s.numberStart != nil && (digit[c] || c == '+' || c == '('):
		return s.numberAt(i)
	}
	return 0
}

// escapeLength returns the length of the escape with which a text begins, or 0. A text may quote
// JSON, where a value can follow \n or \u003e directly.
func escapeLength(text []byte) int {
	switch {
	case len(text) < 2 || text[0] != '\\':
	case text[1] == 'n' || text[1] == 'r' || text[1] == 't':
		return 2
	case text[1] == 'u' && len(text) >= 6 && hexadecimal.span(text[2:6]) == 4:
		return 6
	}
	return 0
}

// beginsWord reports whether no letter or digit stands right before an offset, but for that of an
// escape or of another piece.
func (s *scan) beginsWord(i int) bool {
	return !alphanumeric[s.at(i-1)] || i >= 2 && escapeLength(s.text[i-2:]) == 2 || i >= 6 && escapeLength(s.text[i-6:]) == 6 || s.isSeam(i)
}

// alphabet says of each byte whether it is in a set.
type alphabet [256]bool

func newAlphabet(members string) *alphabet {
	a := new(alphabet)
	for _, c := range []byte(members) {
		a[c] = true
	}
	return a
}

const capitals, smallLetters, digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz", "0123456789"

var (
	digit        = newAlphabet(digits)
	upper        = newAlphabet(capitals)
	letter       = newAlphabet(capitals + smallLetters)
	alphanumeric = newAlphabet(capitals + smallLetters + digits)
	hexadecimal  = newAlphabet(digits + "abcdefABCDEF")
)

// span returns how many bytes at the start of a text are in the alphabet.
func (a *alphabet) span(text []byte) int {
	for i, c := range text {
		if !a[c] {
			return i
		}
	}
	return len(text)
}

// lastRun returns the offset from which all bytes of a text are in the alphabet.
func (a *alphabet) lastRun(text []byte) int {
	i := len(text)
	for i > 0 && a[text[i-1]] {
		i--
	}
	return i
}
