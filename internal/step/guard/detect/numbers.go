package detect

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
)

// This file finds card numbers, phone numbers and US social security numbers. All are groups of digits.

// numberShapes are loose forms of each kind. They only tell whether a text may go on to become one.
var numberShapes = map[string]string{
	CardNumber: `(?:2[2-7]|3[04-8]|[4-6]\d|8[12]|97)\d\d(?:\d{9,15}|(?:` + gapShape + `\d{4,6}){2,3}(?:` + gapShape + `\d{1,5})?)`,
	IBAN:       `[A-Za-z]{2}\d\d(?:(?:` + gapShape + `)?[A-Za-z\d]{4}){2,7}(?:` + gapShape + `)?[A-Za-z\d]{0,3}`,
	SSN:        `\d{3}` + gapShape + `\d\d` + gapShape + `\d{4}`,
	Phone: `(?:\(?\+\(?|\(?0)[1-9](?:[\d()/]|` + gapShape + `){7,24}` +
		`|(?:1(?:` + gapShape + `)?)?(?:\([2-9]\d\d\)(?:` + gapShape + `)?|[2-9]\d\d` + gapShape + `)[2-9]\d\d` + gapShape + `\d{4}`,
}

// gapShape matches the gaps that [scan.gapAt] knows.
const gapShape = `[ .\-\x{a0}\x{202f}\x{2009}\x{2010}-\x{2013}]`

// numberStart returns nil if none of the kinds is a number.
func numberStart(kinds []string) *regexp.Regexp {
	var shapes []string
	for _, kind := range kinds {
		if shape := numberShapes[kind]; shape != "" {
			shapes = append(shapes, shape)
		}
	}
	if shapes == nil {
		return nil
	}
	// What follows a number can make it part of a decimal or of an id.
	parsed, _ := syntax.Parse(`(?:`+strings.Join(shapes, "|")+`)(?:-|\.0?)?`, syntax.Perl) // the tests show that these parse
	return regexp.MustCompile(`^(?:` + orEnd(parsed).String() + `)\z`)
}

// gapAt returns the length of the separator at an offset, or 0. Its plain form is a space, a hyphen, a point or a slash.
func (s *scan) gapAt(i int) (length int, plain byte) {
	switch c := s.at(i); {
	case c == ' ' || c == '-' || c == '.' || c == '/':
		return 1, c
	case c < 0xc2:
	case s.has(i, "\u00a0"):
		return 2, ' '
	case s.has(i, "\u202f"), s.has(i, "\u2009"):
		return 3, ' '
	case c == 0xe2 && s.at(i+1) == 0x80 && s.at(i+2) >= 0x90 && s.at(i+2) <= 0x93: // Unicode's hyphens and short dashes
		return 3, '-'
	}
	return 0, 0
}

// The lengths of the shortest and the longest card number.
const shortestCard, maxDigits = 13, 19

// number is the groups of digits from one offset on, up to maxDigits.
type number struct {
	digits [maxDigits]byte
	groups [10]group
	count  int
	isPlus bool
}

type group struct {
	// total counts the digits up to the end of this group, which is at an offset in the text.
	size, total, end int
	// gap is the plain form of the separator before the group, or 0.
	gap        byte
	inBrackets bool
}

func (s *scan) readNumber(i int, n *number) {
	if s.has(i, "(+") {
		i++
	}
	n.isPlus = s.at(i) == '+'
	if n.isPlus {
		i++
	}
	for total, gap := 0, byte(0); n.count < len(n.groups); n.count++ {
		inBrackets := s.at(i) == '('
		if inBrackets {
			i++
		}
		size := digit.span(s.text[i:min(len(s.text), i+maxDigits+1)])
		if size == 0 || total+size > maxDigits || inBrackets && s.at(i+size) != ')' {
			return
		}
		total += copy(n.digits[total:], s.text[i:i+size])
		i += size
		n.groups[n.count] = group{size: size, total: total, end: i, gap: gap, inBrackets: inBrackets}
		if s.at(i) == ')' && (inBrackets || n.isPlus && n.count == 0) {
			i++
		}
		var length int
		length, gap = s.gapAt(i)
		i += length
	}
}

// fewestDigits is the length of the shortest phone number.
const fewestDigits = 7

// numberAt notes the number that begins at an offset, and returns its end or 0. Of several readings, the longest counts.
func (s *scan) numberAt(i int) (end int) {
	before, size := s.at(i-1), digit.span(s.text[i:min(len(s.text), i+shortestCard)])
	switch afterDigit := digit[s.at(i-2)]; {
	case afterDigit && (before == '.' || before == '-' && size < shortestCard), s.text[i] == '+' && !s.beginsWord(i):
		return 0 // a fraction, the rest of a date or an id, or a time zone
	case afterDigit && before == ' ' && size > 0 && size < 3:
		return 0 // one of a row of small numbers
	}
	var n number
	s.readNumber(i, &n)
	for count := n.count; count > 0 && end == 0 && n.groups[count-1].total >= fewestDigits; count-- {
		groups := n.groups[:count]
		last := groups[count-1]
		own := n.digits[:last.total]
		switch {
		case !s.endsNumber(last) || last.inBrackets:
		case s.cards && digit[s.text[i]] && isCardNumber(own, groups):
			end = s.add(i, last.end, CardNumber)
		case s.ssns && digit[s.text[i]] && s.isSSN(i, own, groups):
			end = s.add(i, last.end, SSN)
		case s.phones && s.isPhone(i, own, groups, n.isPlus):
			end = s.add(i, last.end, Phone)
		}
	}
	return end
}

// endsNumber reports whether what follows a group is no more of the same word, decimal or id.
func (s *scan) endsNumber(g group) bool {
	i, next := g.end, s.at(g.end)
	isWhole := s.has(i, ".0") && !digit[s.at(i+2)] // as Python writes a number that has been through protobuf
	return !alphanumeric[next] && (!digit[s.at(i+1)] || isWhole || next != '.' && (next != '-' || g.size >= shortestCard))
}

func hasSizes(groups []group, sizes ...int) bool {
	return slices.EqualFunc(groups, sizes, func(g group, size int) bool { return g.size == size })
}

// issuers are the ranges of the first four digits of cards, with the lengths that their numbers have.
var issuers = []struct {
	from, to int
	lengths  []int
}{
	{2200, 2204, []int{16}},             // Mir
	{2221, 2720, []int{16}},             // Mastercard
	{3000, 3095, []int{14, 16}},         // Diners Club
	{3400, 3499, []int{15}},             // American Express
	{3500, 3599, []int{16, 19}},         // JCB
	{3600, 3699, []int{14, 16}},         // Diners Club
	{3700, 3799, []int{15}},             // American Express
	{3800, 3999, []int{14, 16}},         // Diners Club
	{4000, 4999, []int{13, 16, 19}},     // Visa
	{5000, 5899, []int{16}},             // Mastercard, Maestro, Elo, Verve
	{6000, 6999, []int{16, 17, 18, 19}}, // Discover, UnionPay, Maestro, RuPay
	{8100, 8299, []int{16}},             // RuPay, UnionPay
	{9792, 9792, []int{16}},             // Troy
}

func isCardNumber(own []byte, groups []group) bool {
	if len(own) < shortestCard || len(groups) > 1 && groups[0].size != 4 {
		return false
	}
	for i, g := range groups[1:] {
		if g.inBrackets || g.gap == '/' || g.size > 6 || g.size < 4 && i < len(groups)-2 {
			return false
		}
	}
	start, _ := strconv.Atoi(string(own[:4]))
	for _, issuer := range issuers {
		if start >= issuer.from && start <= issuer.to && slices.Contains(issuer.lengths, len(own)) {
			return passesLuhn(own) && (len(own) != shortestCard || !isBarcode(own))
		}
	}
	return false
}

// passesLuhn checks the last digit of a card number (ISO/IEC 7812).
func passesLuhn(own []byte) bool {
	sum := 0
	for i, c := range own {
		value := int(c - '0')
		if (len(own)-i)%2 == 0 {
			value = 2*value%10 + value/5
		}
		sum += value
	}
	return sum%10 == 0
}

// isBarcode checks the last digit of an EAN-13. Those that begin with 4 are far more common than cards of that length.
func isBarcode(own []byte) bool {
	sum := 0
	for i, c := range own {
		sum += int(c-'0') * (1 + 2*(i%2))
	}
	return sum%10 == 0
}

var ssnLabels = []string{"ssn", "socialsecurity"}

func (s *scan) isSSN(i int, own []byte, groups []group) bool {
	if len(own) != 9 {
		return false
	}
	area, middle, serial := string(own[:3]), string(own[3:5]), string(own[5:])
	if area == "000" || area == "666" || area[0] == '9' || middle == "00" || serial == "0000" { // which are never issued
		return false
	}
	return hasSizes(groups, 3, 2, 4) && groups[1].gap == groups[2].gap && groups[1].gap != '/' && groups[1].gap != '.' && !groups[1].inBrackets || s.isLabelled(i, ssnLabels)
}

var phoneLabels = []string{"phone", "phones", "telephone", "cellphone", "tel", "telefon", "mobile", "fax", "whatsapp"}

// maxPhoneDigits is the limit of E.164.
const maxPhoneDigits = 15

func (s *scan) isPhone(i int, own []byte, groups []group, isPlus bool) bool {
	isDate := len(groups) >= 3 && (hasSizes(groups[:3], 4, 2, 2) || hasSizes(groups[:3], 2, 2, 4))
	switch last := groups[len(groups)-1]; {
	case len(own) > maxPhoneDigits:
		return false
	case isPlus && own[0] == '1':
		return len(own) == 11 && own[1] >= '2'
	case isPlus:
		isDecimal := len(groups) == 2 && last.gap == '.'
		return own[0] != '0' && len(own) >= 9 && !isDecimal
	case isNorthAmerican(own, groups):
		return true
	case isDate || len(groups) == 2 && last.gap == '.':
		return false
	}
	// Many countries write a 0 and the area code, and then groups. With other gaps than spaces, those may be anything.
	isSpaced := len(groups) > 1 && !slices.ContainsFunc(groups[1:], func(g group) bool { return g.gap != ' ' })
	if isSpaced && own[0] == '0' && own[1] != '0' && len(own) >= 10 && len(own) <= 12 && groups[0].size >= 2 && groups[0].size <= 5 && (!digit[s.at(i-2)] || s.at(i-1) != ' ') {
		return true
	}
	return s.isLabelled(i, phoneLabels)
}

// isNorthAmerican reports whether a number is written as 415-555-0132, (415) 555 0132 or 1.415.555.0132.
func isNorthAmerican(own []byte, groups []group) bool {
	if groups[0].size == 1 && own[0] == '1' && !groups[0].inBrackets {
		own, groups = own[1:], groups[1:]
	}
	return hasSizes(groups, 3, 3, 4) && own[0] >= '2' && own[3] >= '2' && !groups[1].inBrackets && (groups[0].inBrackets || groups[1].gap == groups[2].gap) &&
		!slices.ContainsFunc(groups, func(g group) bool { return g.gap == '/' })
}

// maxNumberTail is above the length of the longest IBAN with its gaps.
const maxNumberTail = 64

// anyDigits matches each beginning of a number that only a label makes a value.
var anyDigits = regexp.MustCompile(`^\(?(?:\d(?:[\d()/]|` + gapShape + `){0,24})?\z`)

// numberTail returns the offset from which the text may be the beginning of a number that is looked for.
func (s *scan) numberTail() int {
	for i := max(0, len(s.text)-maxNumberTail); i < len(s.text); i++ {
		c, rest := s.text[i], s.text[i:]
		mayBegin := digit[c] || c == '+' || c == '(' || s.ibans && letter[c] && ibanMayBegin(rest)
		switch {
		case !mayBegin || c != '(' && !s.beginsWord(i):
		case s.numberStart.Match(rest):
			return i
		case (s.phones && s.isLabelled(i, phoneLabels) || s.ssns && s.isLabelled(i, ssnLabels)) && anyDigits.Match(rest):
			return i
		}
	}
	return len(s.text)
}
