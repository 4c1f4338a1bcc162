package detect

import (
	"bytes"
	"slices"
	"strings"
)

// This file finds tokens by the prefixes that their issuers give them, JWTs and private keys.

var (
	capitalOrDigit = newAlphabet(capitals + digits)
	base64URL      = newAlphabet(capitals + smallLetters + digits + "_-")
	base64Standard = newAlphabet(capitals + smallLetters + digits + "+/")
	dotted         = newAlphabet(capitals + smallLetters + digits + "_-.")
	padded         = newAlphabet(capitals + smallLetters + digits + "_-=")
	// keyBody has what stands between the first and the last line of a key, also if that is quoted as JSON.
	keyBody = newAlphabet(capitals + smallLetters + digits + "+/=\\\r\n\t :,.-")
)

// format is a prefix, and then at least a number of bytes of an alphabet.
type format struct {
	prefix   string
	alphabet *alphabet
	least    int
}

// formats holds them by the first byte of their prefix.
var formats = func() (byStart [256][]format) {
	for _, family := range []struct {
		prefixes string
		alphabet *alphabet
		least    int
	}{
		{"a2a_", alphanumeric, 52},                                       // this gateway
		{"AKIA ASIA ABIA", capitalOrDigit, 16},                           // AWS
		{"AIza", base64URL, 35},                                          // Google
		{"GOCSPX-", base64URL, 24},                                       // Google
		{"ya29.", dotted, 30},                                            // Google
		{"ghp_ gho_ ghu_ ghs_ ghr_", alphanumeric, 30},                   // GitHub
		{"github_pat_", base64URL, 40},                                   // GitHub
		{"glpat- gldt- glrt- glptt- gloas-", dotted, 20},                 // GitLab
		{"sk-", base64URL, 20},                                           // OpenAI, Anthropic and others
		{"gsk_ xai- pplx-", alphanumeric, 40},                            // Groq, xAI, Perplexity
		{"hf_ r8_", alphanumeric, 30},                                    // Hugging Face, Replicate
		{"lsv2_ tvly-", base64URL, 30},                                   // LangSmith, Tavily
		{"xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", base64URL, 15},     // Slack
		{"hooks.slack.com/services/", base64Standard, 30},                // Slack
		{"sk_live_ sk_test_ rk_live_ rk_test_ whsec_", alphanumeric, 16}, // Stripe
		{"npm_ lin_api_ ntn_", alphanumeric, 36},                         // npm, Linear, Notion
		{"pypi-AgE", base64URL, 50},                                      // PyPI
		{"SG.", dotted, 60},                                              // SendGrid
		{"dapi dop_v1_ doo_v1_ shpat_ shpss_ shpca_", hexadecimal, 32},   // Databricks, DigitalOcean, Shopify
		{"hvs. hvb. dckr_pat_ glsa_", base64URL, 24},                     // Vault, Docker, Grafana
		{"ATATT3", padded, 60},                                           // Atlassian
		{"AGE-SECRET-KEY-1", capitalOrDigit, 58},                         // age
	} {
		for prefix := range strings.FieldsSeq(family.prefixes) {
			byStart[prefix[0]] = append(byStart[prefix[0]], format{prefix, family.alphabet, family.least})
		}
	}
	return byStart
}()

const (
	jwtStart = "eyJ"
	keyStart = "-----BEGIN "
	// An AWS secret key has no prefix, so it is known only by its label and its length.
	awsSecretLength = 40
)

var awsSecretLabels = []string{"secretaccesskey", "awssecretkey"}

// secretStarts says of any two bytes whether a secret with a prefix begins with them.
var secretStarts = func() (starts [256]*alphabet) {
	note := func(prefix string) {
		if starts[prefix[0]] == nil {
			starts[prefix[0]] = new(alphabet)
		}
		starts[prefix[0]][prefix[1]] = true
	}
	note(jwtStart)
	note(keyStart)
	for _, f := range slices.Concat(formats[:]...) {
		note(f.prefix)
	}
	return starts
}()

func (s *scan) has(i int, prefix string) bool {
	return len(s.text)-i >= len(prefix) && string(s.text[i:i+len(prefix)]) == prefix
}

// mayBeginSecret is a quick test for a word between two offsets.
func (s *scan) mayBeginSecret(start, end int) bool {
	second := secretStarts[s.text[start]]
	return second != nil && second[s.at(start+1)] || end-start == awsSecretLength || base64Standard[s.at(end)]
}

// secretAt notes the secret that begins at an offset, and returns its end or 0.
func (s *scan) secretAt(i int) (end int) {
	rest := s.text[i:]
	switch second := secretStarts[rest[0]]; {
	case second == nil || !second[s.at(i+1)]:
	case s.has(i, jwtStart):
		end = s.jwtAt(i)
	case s.has(i, keyStart):
		end, _ = s.privateKeyAt(i)
	default:
		end = s.tokenAt(i)
	}
	if end == 0 && len(rest) >= awsSecretLength && !base64Standard[s.at(i+awsSecretLength)] &&
		base64Standard.span(rest[:awsSecretLength]) == awsSecretLength && s.isLabelled(i, awsSecretLabels) {
		end = i + awsSecretLength
	}
	return s.add(i, end, Secrets)
}

// wordLike is how much of a token tells it from words that are joined by hyphens.
const wordLike = 32

func (s *scan) tokenAt(i int) (end int) {
	for _, f := range formats[s.text[i]] {
		if !s.has(i, f.prefix) {
			continue
		}
		rest := s.text[i+len(f.prefix):]
		if f.prefix == "sk-" && isWords(rest[:f.alphabet.span(rest[:min(len(rest), wordLike)])]) {
			continue
		}
		length := f.alphabet.span(rest)
		if length >= f.least {
			return i + len(f.prefix) + len(bytes.TrimRight(rest[:length], ".")) // which may end a sentence
		}
	}
	return 0
}

// isWords reports whether a text has neither a capital nor a long run of letters and digits.
func isWords(text []byte) bool {
	const longRun = 16
	run := 0
	for _, c := range text {
		run++
		if !alphanumeric[c] {
			run = 0
		}
		if upper[c] || run == longRun {
			return false
		}
	}
	return true
}

// jwtAt returns the end of a signed or an encrypted token, which may lack its last part, or 0.
func (s *scan) jwtAt(i int) (end int) {
	const shortestHeader, mostDots = 15, 4
	if i < s.noJWTBefore {
		return 0
	}
	end = i + base64URL.span(s.text[i:])
	s.noJWTBefore = end
	if end-i < shortestHeader || s.at(end) != '.' {
		return 0
	}
	header := end
	for dots, next := 0, end; dots < mostDots && s.at(next) == '.'; dots++ {
		length := base64URL.span(s.text[next+1:])
		next += 1 + length
		// A short word after the third part is a file's extension, or begins a sentence.
		if length >= shortestHeader || length > 0 && dots < 2 {
			end = next
		} else if dots > 0 {
			break
		}
	}
	if end == header {
		return 0
	}
	return end
}

// maxKeyLabel is above the length of a line such as "-----BEGIN PGP PRIVATE KEY BLOCK-----".
const maxKeyLabel = 48

const dashes = "-----"

// Lines of base64 are longer than words, except for the last.
const longLine = 20

// keyBodyEnd returns where the text from an offset on stops looking like the inside of a key. That has
// words only in its header lines, which have a colon.
func (s *scan) keyBodyEnd(start int) (end int) {
	const mostWords = 2
	words, wordStart, inHeader := 0, start, false
	for end = start; end < len(s.text) && keyBody[s.text[end]] && !s.has(end, dashes) && words <= mostWords; end++ {
		c := s.text[end]
		inHeader = c == ':' || inHeader && c != '\n' && c != '\\'
		if c == ' ' && !inHeader && end > wordStart && end-wordStart < longLine && s.at(wordStart-1) != '\\' {
			words++
		}
		if !base64Standard[c] {
			wordStart = end + 1
		}
	}
	if words > mostWords { // The space is left over, so that the key does not seem to go on.
		end--
	}
	return end
}

// privateKeyAt returns the end of a key in PEM, or 0. A key without its last line ends with its base64.
// mayGoOn says that the text ends inside the key.
func (s *scan) privateKeyAt(i int) (end int, mayGoOn bool) {
	const keyEnd = "-----END "
	line := s.text[i+len(keyStart) : min(len(s.text), i+maxKeyLabel)]
	label, _, isWhole := bytes.Cut(line, []byte(dashes))
	if !isWhole || !bytes.Contains(label, []byte("PRIVATE KEY")) {
		return 0, !isWhole && i+maxKeyLabel > len(s.text)
	}
	start := i + len(keyStart) + len(label) + len(dashes)
	end = s.keyBodyEnd(start)
	lastLine := keyEnd + string(label) + dashes
	if s.has(end, lastLine) {
		return end + len(lastLine), false
	}
	mayGoOn = len(s.text)-end < len(lastLine) && strings.HasPrefix(lastLine, string(s.text[end:]))
	body, end, afterLongLine := s.text[start:end], 0, false
	for at := 0; at < len(body); {
		length := base64Standard.span(body[at:])
		if length >= longLine || length > 0 && afterLongLine {
			end = start + at + length
		}
		afterLongLine = length >= longLine || length == 0 && afterLongLine && body[at] != ' '
		at += max(1, length)
	}
	return end, mayGoOn
}

// secretTail returns the offset from which the text may be the beginning of a secret.
func (s *scan) secretTail() int {
	from := max(0, len(s.text)-MaxSecretTail)
	// runs spares each candidate the search for where its alphabet ends.
	runs := map[*alphabet]int{}
	reachesEnd := func(at int, prefix string, a *alphabet) bool {
		if rest := s.text[at:]; len(rest) <= len(prefix) {
			return prefix[:len(rest)] == string(rest)
		} else if !s.has(at, prefix) {
			return false
		}
		if _, known := runs[a]; !known {
			runs[a] = from + a.lastRun(s.text[from:])
		}
		return runs[a] <= at+len(prefix)
	}
	for i := from; i < len(s.text); i++ {
		c := s.text[i]
		switch {
		case c == '-' && s.has(i, keyStart):
			if _, mayGoOn := s.privateKeyAt(i); mayGoOn {
				return i
			}
		case c == '-' && len(s.text)-i < len(keyStart) && reachesEnd(i, keyStart, nil):
			return i
		case !base64Standard[c] || !s.beginsWord(i):
		case reachesEnd(i, jwtStart, dotted),
			slices.ContainsFunc(formats[c], func(f format) bool { return reachesEnd(i, f.prefix, f.alphabet) }),
			len(s.text)-i <= awsSecretLength && reachesEnd(i, "", base64Standard) && s.isLabelled(i, awsSecretLabels):
			return i
		}
	}
	return len(s.text)
}
