package detect

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// This file searches a text that has been joined from pieces. Those may be chunks of one word, or may have
// nothing to do with each other, so a seam between two is both: a value can go across it, and can begin or end there.

// atSeams notes the values that begin or end at a seam.
func (s *scan) atSeams() {
	if s.secrets || s.numberStart != nil {
		s.fromSeams()
		s.upToSeams()
	}
	for _, p := range s.patterns {
		if p.unbounded != nil {
			s.patternAtSeams(p)
		}
	}
}

// SplitsNumber reports whether two texts meet inside a number, if they are chunks of one. That is no seam.
func SplitsNumber(before, after []byte) bool {
	s := scan{text: slices.Concat(before[max(0, len(before)-2):], after[:min(len(after), 1)])}
	at := min(len(before), 2)
	isJoint := func(i int) bool { return (s.at(i) == '.' || s.at(i) == '-') && digit[s.at(i-1)] }
	return digit[s.at(at-1)] && (digit[s.at(at)] || isJoint(at)) || isJoint(at-1) && digit[s.at(at)]
}

func (s *scan) isSeam(i int) bool {
	_, is := slices.BinarySearch(s.seams, i)
	return is
}

// seamsIn returns those between two offsets, and at neither.
func (s *scan) seamsIn(from, end int) []int {
	first, _ := slices.BinarySearch(s.seams, from+1)
	last, _ := slices.BinarySearch(s.seams, end)
	return s.seams[first:max(first, last)]
}

// fromSeams notes the values that begin at a seam.
func (s *scan) fromSeams() {
	s.noJWTBefore = 0
	end := 0
	for _, seam := range s.seams {
		if seam >= end && seam < len(s.text) && !s.isFull() {
			s.floor = seam
			end = s.valueAt(seam)
		}
	}
	s.floor = 0
}

// upToSeams notes the numbers that end at a seam. A secret has no end that must be seen.
func (s *scan) upToSeams() {
	for _, seam := range s.seams {
		if s.numberStart == nil || !alphanumeric[s.at(seam-1)] || s.isFull() {
			continue
		}
		before := scan{Detector: s.Detector, text: s.text[:seam], seams: s.seams}
		for i := max(0, seam-maxNumberTail); i < seam-fewestDigits+1; i++ {
			if c := s.text[i]; !beginsValue[c] || letter[c] && !digit[s.at(i+2)] || c != '(' && !s.beginsWord(i) {
				continue
			}
			before.floor, before.found = 0, before.found[:0]
			if s.isSeam(i) {
				before.floor = i
			}
			if before.numberOrIBANAt(i) == seam {
				s.found = append(s.found, before.found...)
				break
			}
		}
	}
}

// patternAtSeams notes the matches that only lack the boundary of a word where they have a seam.
func (s *scan) patternAtSeams(p pattern) {
	isBoundary := func(i int) bool { return !alphanumeric[s.at(i-1)] || !alphanumeric[s.at(i)] || s.isSeam(i) }
	for _, at := range p.unbounded.FindAllIndex(s.text, MaxMatches) {
		if isBoundary(at[0]) && isBoundary(at[1]) && (s.isSeam(at[0]) || s.isSeam(at[1])) && p.whole.Match(s.text[at[0]:at[1]]) {
			s.add(at[0], at[1], p.kind)
		}
	}
}

// privateDomains are the usual ends of names that the internet does not have.
var privateDomains = []string{"corp", "example", "home", "internal", "intranet", "invalid", "lan", "local", "localdomain", "localhost", "test"}

func isTopLevel(label []byte) bool {
	name, _ := idna.ToASCII(strings.ToLower(string(label))) // What is not valid is in no list.
	_, exists := publicsuffix.PublicSuffix("a." + name)
	return exists || slices.Contains(privateDomains, name)
}

// addressEnd returns where an address ends, or 0 if it is none. What follows a seam in its last label may be the
// first word of another message, so that counts only if it makes a domain that exists.
func (s *scan) addressEnd(m Match) int {
	start := m.Start + bytes.LastIndexByte(s.text[m.Start:m.End], '.') + 1
	label, seams := s.text[start:m.End], s.seamsIn(start, m.End)
	beginsSentence := s.isSeam(start) && upper[label[0]] && !upper[label[len(label)-1]]
	for _, end := range slices.Backward(append(slices.Clone(seams), m.End)) {
		if !beginsSentence && isTopLevel(s.text[start:end]) {
			return end
		}
	}
	if !s.isSeam(start) {
		return m.End
	}
	// The point has ended a sentence, after what may be an address by itself.
	shorter := scan{text: s.text[:start-1]}
	return shorter.domainAt(m.Start + bytes.IndexByte(s.text[m.Start:m.End], '@') + 1)
}
