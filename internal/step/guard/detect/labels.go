package detect

import "slices"

// This file reads the label that says what a bare value is, as in "phone number: …" or {"homePhone": …}.

// labelReach is how many bytes before a value its label may begin.
const labelReach = 40

// fillers may stand between a label and its value.
var fillers = []string{"number", "numbers", "no", "nr", "num", "is", "was", "n"}

// isLabelled reports whether one of some labels stands right before an offset. For the start of the text,
// it has to end the key instead. The labels are in small letters, without anything between their words.
func (s *scan) isLabelled(i int, labels []string) bool {
	before := s.text[max(0, i-labelReach):i]
	if i == 0 {
		before = s.key[max(0, len(s.key)-labelReach):]
	}
	var room [labelReach]byte
	from := len(room) // The words are put together from the end.
	for at := len(before) - 1; at >= 0; at-- {
		c := before[at]
		if digit[c] && i > 0 { // The label is that of another number.
			return false
		} else if !letter[c] {
			continue
		}
		from--
		room[from] = c | ('a' - 'A')
		beginsWord := at == 0 || !letter[before[at-1]] || upper[c] && !upper[before[at-1]]
		switch words := room[from:]; {
		case !beginsWord:
		case slices.ContainsFunc(labels, func(label string) bool { return label == string(words) }):
			return true
		case slices.ContainsFunc(fillers, func(filler string) bool { return filler == string(words) }):
			from = len(room)
		}
	}
	return false
}
