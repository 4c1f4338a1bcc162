package authn

import (
	"iter"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

// This file finds keys in free text. Only their digests are known, so each likely word is tried.

// maxTailLength is the length up to which the end of a longer word is tried as a key.
const maxTailLength = 128

// HideKeys puts a substitute in place of each key in a text, wherever a client or a handler has
// put it. If a key is percent-encoded in an unusual way, the substitute stands for the whole text.
func HideKeys(text, substitute string, isKey func(Field) bool) string {
	found := map[string]bool{}
	for word := range possibleKeys(percentDecoded(text)) {
		if !found[word] && isKey(newField(place{}, word)) {
			found[word] = true
			text = strings.NewReplacer(word, substitute, url.QueryEscape(word), substitute).Replace(text)
			if strings.Contains(percentDecoded(text), word) {
				return substitute
			}
		}
	}
	return text
}

var percentEscapes = regexp.MustCompile(`(%[0-9A-Fa-f]{2})+`)

// percentDecoded decodes the escapes in a text that may also have other percent signs.
func percentDecoded(text string) string {
	return percentEscapes.ReplaceAllStringFunc(text, func(escapes string) string {
		plain, _ := url.PathUnescape(escapes) // The pattern matches only valid escapes.
		return plain
	})
}

// wordBreaks are three ways to split a text, because some keys have punctuation and others are
// set off by it.
var wordBreaks = [...]func(rune) bool{
	func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"',;|?&`, r) },
	allButLettersDigitsAnd("-_.~+/="),
	allButLettersDigitsAnd("-_"),
}

func allButLettersDigitsAnd(punctuation string) func(rune) bool {
	return func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(punctuation, r)
	}
}

// possibleKeys returns the words of a text, and their tails after "/" or "=".
func possibleKeys(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, isBreak := range wordBreaks {
			for word := range strings.FieldsFuncSeq(text, isBreak) {
				for start := 0; start <= len(word)-minKeyLength; start++ {
					isTail := start > 0 && len(word)-start <= maxTailLength && (word[start-1] == '/' || word[start-1] == '=')
					if (start == 0 || isTail) && !yield(word[start:]) {
						return
					}
				}
			}
		}
	}
}
