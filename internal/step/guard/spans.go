package guard

import (
	"cmp"
	"slices"
)

// span is a part of a text that may not pass.
type span struct {
	Start, End  int
	Replacement string
	// Finding is zero for a span that only continues one of an earlier chunk, or cuts a tail off.
	Finding Finding
	// IsLocal says that a detector has found it, so that no service gets to see it.
	IsLocal bool
	// IsMarked says that the replacement has left with an earlier chunk.
	IsMarked bool
}

// sizeOfSpan is about the memory of a span, or of a piece, in a list that is being sorted.
const sizeOfSpan = 256

func (s span) shifted(by int) span {
	s.Start, s.End = s.Start+by, s.End+by
	return s
}

// merged sorts spans, and makes one of each group that overlaps. That has the first one's replacement. It
// is the finding that refuses, if there is one.
func merged(spans []span) []span {
	slices.SortStableFunc(spans, func(a, b span) int {
		if a.Start == b.Start && !a.IsLocal && !b.IsLocal { // A service's replacement for the longer one has all of its text.
			return cmp.Compare(b.End, a.End)
		}
		return cmp.Compare(a.Start, b.Start)
	})
	joined := spans[:0]
	for _, s := range spans {
		if len(joined) == 0 || joined[len(joined)-1].End <= s.Start {
			joined = append(joined, s)
			continue
		}
		last := &joined[len(joined)-1]
		last.IsMarked = last.IsMarked || s.IsMarked
		last.End, last.IsLocal = max(last.End, s.End), last.IsLocal || s.IsLocal
		if s.Finding.Refuses && !last.Finding.Refuses {
			last.Finding, last.IsMarked = s.Finding, false
		}
	}
	return joined
}

// overlapping returns those of some merged spans that reach into a part of their text.
func overlapping(spans []span, start, end int) []span {
	from, _ := slices.BinarySearchFunc(spans, start, func(s span, at int) int { return cmp.Compare(s.End, at+1) })
	to := from
	for to < len(spans) && spans[to].Start < end && start < end {
		to++
	}
	return spans[from:to]
}

// redacted returns a text with the replacements of some merged spans. It is never nil.
func redacted(text []byte, spans []span) []byte {
	size := len(text)
	for _, s := range spans {
		size += len(s.Replacement) - (s.End - s.Start)
	}
	out, done := make([]byte, 0, size), 0
	for _, s := range spans {
		out, done = append(append(out, text[done:s.Start]...), s.Replacement...), s.End
	}
	return append(out, text[done:]...)
}
