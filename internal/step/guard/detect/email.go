package detect

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// This file finds email addresses, from their "@" outwards.

// The limits of RFC 5321.
const maxLocalPart, maxDomain = 64, 255

var (
	inLocalPart = newAlphabet(capitals + smallLetters + digits + "._%+-'")
	inLabel     = newAlphabet(capitals + smallLetters + digits + "-")
)

// isIn adds the Latin, Greek and Cyrillic letters to an alphabet. Many other scripts leave no space around an address.
func isIn(a *alphabet, r rune) bool {
	const afterCyrillic = 0x530
	return r < utf8.RuneSelf && a[r] || r >= utf8.RuneSelf && r < afterCyrillic && unicode.IsLetter(r)
}

func (s *scan) addresses() {
	for at := 0; !s.isFull(); at++ {
		next := bytes.IndexByte(s.text[at:], '@')
		if next < 0 {
			return
		}
		at += next
		if start := s.localPartBefore(at); start < at && string(s.text[start:at]) != "git" { // git@host is a repository
			end := s.domainAt(at + 1)
			if end > 0 && len(s.seams) > 0 {
				end = s.addressEnd(Match{start, end, Email})
			}
			s.add(start, end, Email)
		}
	}
}

// localPartBefore returns the start of the name that ends at an offset.
func (s *scan) localPartBefore(end int) (start int) {
	for start = end; end-start < maxLocalPart; {
		r, size := utf8.DecodeLastRune(s.text[:start])
		if !isIn(inLocalPart, r) || r == '.' && s.at(start) == '.' {
			break
		}
		start -= size
	}
	if s.at(start-1) == '\\' && escapeLength(s.text[start-1:end-min(1, end-start)]) > 0 {
		start += escapeLength(s.text[start-1:]) - 1
	}
	for start < end && s.text[start] < utf8.RuneSelf && !alphanumeric[s.text[start]] && s.text[start] != '_' {
		start++
	}
	return start
}

// labelAt returns the end of one label of a domain.
func (s *scan) labelAt(i, limit int) (end int) {
	for end = i; end < limit; {
		r, size := utf8.DecodeRune(s.text[end:])
		if !isIn(inLabel, r) {
			break
		}
		end += size
	}
	return end
}

// domainAt returns the end of the domain that begins at an offset, or 0.
func (s *scan) domainAt(i int) (end int) {
	limit := min(len(s.text), i+maxDomain)
	at := s.labelAt(i, limit)
	// "logo@2x.png" is a picture, and "react@18.2.0.tgz" a version.
	first := bytes.TrimPrefix(s.text[i:at], []byte("v"))
	isNumber := len(first) > 0 && digit.span(first) == len(first)
	if at == i || isNumber && digit[s.at(at+1)] || len(first) == 2 && digit[first[0]] && first[1] == 'x' {
		return 0
	}
	for s.at(at) == '.' {
		start := at + 1
		at = s.labelAt(start, limit)
		if at == start {
			break
		}
		if length := topLevelLength(s.text[start:at]); length >= 2 {
			end = start + length
		}
	}
	return end
}

// topLevelLength returns how much of a label can be a domain's last. A capital after small letters begins another word.
func topLevelLength(label []byte) int {
	if bytes.HasPrefix(label, []byte("xn--")) {
		return len(label)
	}
	for i, c := range label {
		if c < utf8.RuneSelf && !letter[c] || i > 0 && upper[c] && !upper[label[i-1]] {
			return i
		}
	}
	return len(label)
}

// addressTail returns the offset from which the text may be the beginning of an address, and whether that has its "@".
func (s *scan) addressTail() (start int, hasAt bool) {
	from := max(0, len(s.text)-maxDomain-1)
	if at := from + bytes.LastIndexByte(s.text[from:], '@'); at >= from {
		end := s.labelAt(at+1, len(s.text))
		for s.at(end) == '.' && s.at(end-1) != '.' {
			end = s.labelAt(end+1, len(s.text))
		}
		if start := s.localPartBefore(at); start < at && end == len(s.text) {
			return start, true
		}
	}
	return s.localPartBefore(len(s.text)), false
}
