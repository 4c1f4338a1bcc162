package detect

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// MaxSecretTail is the most bytes that a tail has. Only a JWT or a private key comes near it.
const MaxSecretTail = 16 << 10

// maxPatternTail bounds the tail for the operator's patterns. Those of the other kinds are bounded by their formats.
const maxPatternTail = 256

// Tail is the end of a text that may become a value if the text goes on. Each offset is the text's length if
// there is no such end.
type Tail struct {
	// Possible is where any such end begins.
	Possible int
	// Likely leaves out those that most texts have: one word, or just a few bytes.
	Likely int
}

// NoTail returns the tail of a text that is known to have ended.
func NoTail(text []byte) Tail { return Tail{len(text), len(text)} }

// Or returns the longer of two tails of one text.
func (t Tail) Or(other Tail) Tail {
	return Tail{min(t.Possible, other.Possible), min(t.Likely, other.Likely)}
}

// ShortTail is the length up to which no tail is likely.
const ShortTail = 4

// shortNumber is that length for a number. Prose is full of those, and the first six digits of a card only name its bank.
const shortNumber = 6

// Tail returns that of a text with some seams. It takes a bounded time, however long the text is.
func (d *Detector) Tail(text []byte, seams []int) Tail {
	// A chunk of a file may end inside a character.
	for back := 1; back < utf8.UTFMax && back <= len(text); back++ {
		if last := text[len(text)-back:]; !utf8.FullRune(last) {
			return d.tail(text[:len(text)-back], seams)
		}
	}
	return d.tail(text, seams)
}

func (d *Detector) tail(text []byte, seams []int) Tail {
	s, tail := scan{Detector: d, text: text, seams: seams}, NoTail(text)
	note := func(start, short int) {
		tail.Possible = min(tail.Possible, start)
		if len(text)-start > short && bytes.ContainsFunc(text[start:], func(r rune) bool { return !unicode.IsLetter(r) }) {
			tail.Likely = min(tail.Likely, start)
		}
	}
	if d.secrets {
		note(s.secretTail(), ShortTail)
	}
	if d.numberStart != nil {
		note(s.numberTail(), shortNumber)
	}
	if d.emails {
		start, hasAt := s.addressTail()
		tail.Possible = min(tail.Possible, start)
		if hasAt {
			note(start, ShortTail)
		}
	}
	from := max(0, len(text)-maxPatternTail)
	for from < len(text) && !utf8.RuneStart(text[from]) {
		from++
	}
	for _, p := range d.patterns {
		note(from+p.beginning.FindIndex(text[from:])[0], ShortTail) // It matches at the very end, if nowhere else.
	}
	return tail
}
