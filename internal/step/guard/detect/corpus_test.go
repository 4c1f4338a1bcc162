package detect

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"time"
)

// This file generates the model-labelled set of docs/performance.md. A model wrote the generators from the
// formats' public descriptions, and each value's label is the generator that made it.

type generator struct{ *rand.Rand }

func newGenerator() generator { return generator{rand.New(rand.NewPCG(1, 2))} }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) of(alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[g.IntN(len(alphabet))]
	}
	return string(text)
}

const mixed, hexDigits = capitals + smallLetters + digits, digits + "abcdef"

// fill replaces each sign in a layout: # with a digit, N with one from 2 to 9, and A with a capital.
func (g generator) fill(layout string) string {
	return strings.Map(func(r rune) rune {
		if alphabet := map[rune]string{'#': digits, 'N': digits[2:], 'A': capitals}[r]; alphabet != "" {
			return rune(g.of(alphabet, 1)[0])
		}
		return r
	}, layout)
}

func grouped(text, gap string, sizes ...int) string {
	var groups []string
	for i := 0; text != ""; i++ {
		size := min(sizes[i%len(sizes)], len(text))
		groups, text = append(groups, text[:size]), text[size:]
	}
	return strings.Join(groups, gap)
}

func (g generator) card() string {
	body := g.fill(g.pick("4##############", "4##############", "4#################", "51#############", "55#############", "2221###########", "2720###########",
		"34############", "37############", "6011###########", "65#############", "3528###########", "36###########", "62#############", "62################"))
	sum := 0
	for i := range body {
		value := int(body[len(body)-1-i] - '0')
		if i%2 == 0 {
			value = []int{0, 2, 4, 6, 8, 1, 3, 5, 7, 9}[value]
		}
		sum += value
	}
	body += fmt.Sprint((10 - sum%10) % 10)
	if len(body) < 16 {
		return grouped(body, g.pick("", " ", "-"), 4, 6, 5)
	}
	return grouped(body, g.pick("", "", " ", "-", "\u00a0"), 4)
}

func (g generator) iban() string {
	layout := g.pick("DE##################", "GBAAAA##############", "FR#######################", "NLAAAA##########", "ES####################", "ITA######################",
		"CH#################", "BE############", "NO###########", "PL########################", "AT################", "MTAAAA#####AAAAAAAAAAAA######", "SE####################")
	country, account := layout[:2], g.fill(layout[2:])
	var asDigits strings.Builder
	for _, c := range account + country + "00" {
		fmt.Fprint(&asDigits, strings.IndexRune(digits+capitals, c))
	}
	number, _ := new(big.Int).SetString(asDigits.String(), 10)
	text := grouped(fmt.Sprintf("%s%02d%s", country, 98-number.Mod(number, big.NewInt(97)).Int64(), account), g.pick("", " "), 4)
	return g.pick(text, text, text, strings.ToLower(text))
}

func (g generator) email() string {
	name := func() string { return g.of(smallLetters, 2+g.IntN(7)) }
	return g.pick(name(), name()+"."+name(), name()+"_"+g.fill("##"), name()+"+"+name(), "o'"+name(), "müller", strings.ToUpper(name()), g.fill("########")) +
		"@" + g.pick(name(), "mail."+name(), name()+"-"+name(), "163") + g.pick(".example", ".example.com", ".test", ".example.org")
}

func (g generator) phone() string {
	return g.fill(g.pick("+1 N## N## ####", "+1N##N######", "+1 (N##) N##-####", "(N##) N##-####", "N##-N##-####", "N##.N##.####", "1-N##-N##-####",
		"+44 20 #### ####", "+44 (0)20 #### ####", "+447#########", "+49 30 ########", "+49 171 #######", "+33 6 ## ## ## ##", "+81-3-####-####", "+91 9#### #####",
		"+55 11 9####-####", "+47 N# ## ## ##", "(+61) 4## ### ###", "020 #### ####", "06 ## ## ## ##", "(02) #### ####", "07### ######"))
}

func (g generator) ssn() string {
	gap := g.pick("-", "-", " ")
	return fmt.Sprintf("%03d%s%02d%s%04d", 1+g.IntN(665), gap, 1+g.IntN(99), gap, 1+g.IntN(9999))
}

func (g generator) secret() string {
	encode := func(json string) string { return base64.RawURLEncoding.EncodeToString([]byte(json)) }
	label := g.pick("PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "OPENSSH PRIVATE KEY")
	return g.pick(
		"a2a_"+g.of(smallLetters+"234567", 52), g.pick("AKIA", "ASIA")+g.of(capitals+"234567", 16), "AIza"+g.of(mixed+"_-", 35),
		g.pick("ghp_", "gho_", "ghs_")+g.of(mixed, 36), "github_pat_"+g.of(mixed, 22)+"_"+g.of(mixed, 59), "glpat-"+g.of(mixed+"_-", 20),
		"sk-"+g.of(mixed, 48), "sk-proj-"+g.of(mixed+"_-", 120), "sk-ant-api03-"+g.of(mixed+"_-", 93)+"AA", "sk-"+g.of(hexDigits, 32),
		g.fill("xoxb-############-#############-")+g.of(mixed, 24), g.pick("sk_live_", "rk_test_")+g.of(mixed, 24), "hf_"+g.of(mixed, 34), "npm_"+g.of(mixed, 36),
		"SG."+g.of(mixed+"_-", 22)+"."+g.of(mixed+"_-", 43), "ya29."+g.of(mixed+"_-", 150),
		encode(`{"alg":"`+g.pick("HS256", "RS256")+`"}`)+"."+encode(`{"sub":"`+g.of(mixed, 1+g.IntN(200))+`"}`)+"."+g.of(mixed+"_-", 43+g.IntN(300)),
		"-----BEGIN "+label+"-----\n"+grouped(g.of(mixed+"+/", 160+g.IntN(1500)), g.pick("\n", "\r\n"), 64)+"\n-----END "+label+"-----",
	)
}

func (g generator) values() map[string]func() string {
	return map[string]func() string{Secrets: g.secret, CardNumber: g.card, IBAN: g.iban, Email: g.email, Phone: g.phone, SSN: g.ssn}
}

// lookalikes are values of no kind.
func (g generator) lookalikes() map[string]func() string {
	anyCase := func(text string) string { return g.pick(text, text, strings.ToUpper(text)) }
	return map[string]func() string{
		"UUID": func() string { return anyCase(grouped(g.of(hexDigits, 32), "-", 8, 4, 4, 4, 12)) },
		"hash": func() string {
			return g.pick("", "sha256:", "0x") + anyCase(g.of(hexDigits, []int{7, 24, 32, 40, 64}[g.IntN(5)]))
		},
		"timestamp": func() string {
			at := time.Unix(1e9+g.Int64N(1e9), g.Int64N(1e9)).In(time.FixedZone("", 3600*(g.IntN(24)-11)))
			layout := g.pick(time.RFC3339, time.RFC3339Nano, time.RFC1123Z, time.DateTime, "20060102150405", "20060102T150405Z0700", "02.01.2006 15:04", "01/02/2006", "2006-01-02 15:04:05.000000 -0700")
			return g.pick(at.Format(layout), at.Format(layout), fmt.Sprint(at.Unix()), fmt.Sprint(at.UnixMilli()), fmt.Sprint(at.UnixMicro()), fmt.Sprint(at.UnixNano()))
		},
		"version": func() string {
			return g.fill(g.pick("v#.##.#", "#.#.#-rc.#", "1##.0.####.###", "10.0.#####.####", "#.#.#+2025####", "left-pad@#.#.#", "v0.0.0-2025##########-"+g.of(hexDigits, 12), "2026.##.##", "#.##.#-###-generic"))
		},
		"order number": func() string {
			return g.fill(g.pick("ORD-2026-######", "11#-#######-#######", "PO#########", "N#####", "N#########", "N###########", "INV/2026/#####", "1Z999AA1##########",
				"##-#####-#####", "SO-########", "20261231######", "W#########", "####-####-####"))
		},
		"amount": func() string {
			return g.pick(fmt.Sprint(g.Float64()), fmt.Sprint(g.Float64()*1e4), fmt.Sprintf("%+.7f", g.Float64()*180-90), g.fill("N##,###,###.##"), g.fill("N ### ###"))
		},
	}
}

// inProse returns a sentence around a value.
func (g generator) inProse(value string) string {
	return strings.Replace(g.pick("%s", "Please use %s for this.", "It is %s.", "(%s)", "Details: %s, thanks", "| a | %s | b |", "first line\n%s\nlast line", "“%s”", "x=%s;y=1",
		"请使用%s谢谢", "<b>%s</b>", "`%s`", "17,Lee,%s,yes", "**%s**", "We have 3 items. %s is next?"), "%s", value, 1)
}

// inJSON returns a text that quotes JSON with a value. It also returns the value as that has it.
func (g generator) inJSON(value string) (text, written string) {
	quoted, _ := json.Marshal(value)
	written = string(quoted[1 : len(quoted)-1])
	return strings.Replace(g.pick(`{"value":"%s"}`, `{"items": ["a", "%s"], "n": 2}`, `{"%s":true}`, `{"note":"see\n%s\nabove"}`, `{"html":"\u003cb\u003e%s\u003c/b\u003e"}`), "%s", written, 1), written
}
