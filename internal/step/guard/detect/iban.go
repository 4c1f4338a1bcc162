package detect

import (
	"strings"
)

// This file finds international bank account numbers (ISO 13616).

// ibanLengths holds the length of each country's numbers, by the positions of its two letters in the alphabet.
var ibanLengths = func() (lengths [26][26]int) {
	for length, countries := range map[int]string{
		15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK", 21: "CH HR LI LV",
		22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL", 24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST",
		26: "IS TR", 27: "BI DJ FR GR IT MC MR SM", 28: "AL AZ BY CY DO GT HN HU LB NI PL SV", 29: "BR EG PS QA UA",
		30: "JO KW MU YE", 31: "MT SC", 32: "LC", 33: "RU",
	} {
		for country := range strings.FieldsSeq(countries) {
			lengths[position(country[0])][position(country[1])] = length
		}
	}
	return lengths
}()

// position returns that of a letter in the alphabet, from 0.
func position(c byte) int { return int(c|('a'-'A')) - 'a' }

// ibanMayBegin reports whether a text that begins with a letter may go on with a country and its check digits.
func ibanMayBegin(text []byte) bool {
	return len(text) == 1 || letter[text[1]] && ibanLengths[position(text[0])][position(text[1])] > 0 && (len(text) == 2 || digit[text[2]])
}

// ibanAt returns the end of the number that begins with the letter at an offset, or 0.
func (s *scan) ibanAt(i int) (end int) {
	if !letter[s.at(i+1)] || !digit[s.at(i+3)] {
		return 0
	}
	country := s.text[i : i+2]
	length := ibanLengths[position(country[0])][position(country[1])]
	// Hashes can begin with these countries, whose numbers have hardly any letters.
	mayHaveLetters := !hexadecimal[country[0]] || !hexadecimal[country[1]]
	remainder := 0
	take := func(c byte) {
		if digit[c] {
			remainder = (remainder*10 + int(c-'0')) % 97
		} else {
			remainder = (remainder*100 + position(c) + 10) % 97
		}
	}
	end = i + 4
	for count := 4; count < length; count++ {
		if gap, _ := s.gapAt(end); count%4 == 0 {
			end += gap
		}
		c := s.at(end)
		if !digit[c] && (!letter[c] || !mayHaveLetters) {
			return 0
		}
		take(c)
		end++
	}
	for _, c := range s.text[i : i+4] {
		take(c)
	}
	if length == 0 || remainder != 1 || alphanumeric[s.at(end)] {
		return 0
	}
	return end
}
