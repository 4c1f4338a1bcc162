package detect

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

var all = Builtin(Kinds...)

func redact(d *Detector, text, key string) string {
	matches, _ := d.Find([]byte(text), []byte(key), nil)
	var out strings.Builder
	done := 0
	for _, m := range matches {
		if m.Start >= done {
			out.WriteString(text[done:m.Start] + "[" + m.Kind + "]")
		}
		done = max(done, m.End)
	}
	return out.String() + text[done:]
}

// inChunks returns the values that a stream finds if it gets a text in pieces of up to eight bytes, and forgets
// all but the tail and a little before that.
func inChunks(g generator, text string) (found []Match) {
	const lookBehind = 64
	var cuts []int
	for released, end := 0, 0; end < len(text); {
		if end > 0 && !SplitsNumber([]byte(text[:end]), []byte(text[end:])) {
			cuts = append(cuts, end)
		}
		end = min(len(text), end+1+g.IntN(8))
		from := max(0, released-lookBehind)
		window := []byte(text[from:end])
		var seams []int
		for _, cut := range cuts {
			if cut > from {
				seams = append(seams, cut-from)
			}
		}
		limit := end
		if end < len(text) {
			limit = from + all.Tail(window, seams).Possible
		}
		matches, _ := all.Find(window, nil, seams)
		for _, m := range slices.Backward(matches) {
			if from+m.End > limit {
				limit = min(limit, from+m.Start)
			} else if from+m.End > released {
				found = append(found, Match{max(released, from+m.Start), from + m.End, m.Kind})
			}
		}
		released = max(released, limit)
	}
	return found
}

// measureQuality returns the share of values that are found whole and with their kind, and the number of
// findings in lookalikes, for a number of samples of each sort in each setting.
func measureQuality(t testing.TB, samples int) (recall float64, falseFindings int) {
	g, missed, total := newGenerator(), 0, 0
	eachSetting := func(value string, check func(text, written string, found []Match)) {
		prose := g.inProse(value)
		quoted, written := g.inJSON(value)
		inProse, _ := all.Find([]byte(prose), nil, nil)
		inJSON, _ := all.Find([]byte(quoted), nil, nil)
		check(prose, value, inProse)
		check(quoted, written, inJSON)
		check(prose, value, inChunks(g, prose))
	}
	for _, kind := range Kinds {
		for range samples {
			eachSetting(g.values()[kind](), func(text, written string, found []Match) {
				total++
				start := strings.Index(text, written)
				if !slices.ContainsFunc(found, func(m Match) bool { return m.Kind == kind && m.Start <= start && m.End >= start+len(written) }) {
					missed++
					t.Logf("missed the %s in %.200q, and found %v", kind, text, found)
				}
			})
		}
	}
	for _, sort := range slices.Sorted(maps.Keys(g.lookalikes())) {
		for range samples {
			eachSetting(g.lookalikes()[sort](), func(text, _ string, found []Match) {
				falseFindings += len(found)
				if found != nil {
					t.Logf("found %v in the %s %q", found, sort, text)
				}
			})
		}
	}
	return 1 - float64(missed)/float64(total), falseFindings
}

func TestQuality(t *testing.T) {
	if recall, falseFindings := measureQuality(t, 300); recall < 0.99 || falseFindings > 0 {
		t.Errorf("%.4f of the values were found, and %d in lookalikes", recall, falseFindings)
	}
}

func BenchmarkQuality(b *testing.B) {
	for b.Loop() {
		recall, falseFindings := measureQuality(b, 10_000)
		b.ReportMetric(100*recall, "%found")
		b.ReportMetric(float64(falseFindings), "false-findings")
	}
}

func TestFind(t *testing.T) {
	awsSecret, key := strings.Repeat("aB3/", 10), "-----BEGIN RSA "+"PRIVATE KEY-----\n"+strings.Repeat("MIIE", 16)+"\nAbc"
	for text, want := range map[string]string{
		"4111 1111 1111 1111 12/27 123":           "[card_number] 12/27 123",
		"7 4111-1111-1111-1111":                   "7 [card_number]",
		"receipt_4111111111111111.pdf":            "receipt_[card_number].pdf",
		"4111111111111111.0":                      "[card_number].0",
		"2026-12-4111111111111111-2":              "2026-12-[card_number]-2",
		"4222222222222":                           "[card_number]",
		"4111111111111111 5555555555554444":       "[card_number] [card_number]",
		"SSN: 123456789, phone 4155550132":        "SSN: [us_ssn], phone [phone]",
		`{"homePhone": "030/1234567"}`:            `{"homePhone": "[phone]"}`,
		"...bo@example.com.":                      "...[email].",
		"'bo@example.com'":                        "'[email]'",
		"bo@example.comDone":                      "[email]Done",
		"aws_secret_access_key = " + awsSecret:    "aws_secret_access_key = [secrets]",
		key + " was cut off":                      "[secrets] was cut off",
		"eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0. Hi": "[secrets]. Hi",
	} {
		if got := redact(all, text, ""); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, text := range []string{
		"4111111111111112", "0.4111111111111111", "a4111111111111111", "41111111111111111", "4006381333931", "DE89370400440532013001", "000-12-3456", "123456789",
		"hotel 4155550132", "mobile order 12345678", "Tel Aviv 6100000", `{"phone_verified_at":1767225600}`, "phone bill of 2026-12-31", "logo@2x.png", "git@example.com:org/repo", "@channel", "sk-learn-is-a-library-for-python-3", awsSecret,
		"-----BEGIN CERTIFICATE-----\nMIIEMIIEMIIEMIIEMIIEMIIE\n-----END CERTIFICATE-----", "it begins with -----BEGIN PRIVATE KEY----- and so on", "eyJhbGciOiJub25lIn0.", "192.168.100.200",
	} {
		if got := redact(all, text, ""); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got := redact(all, "123456789", "customer_ssn") + redact(Builtin(Email), " 4111111111111111", ""); got != "[us_ssn] 4111111111111111" {
		t.Errorf("a key, and a kind that is off, gave %q", got)
	}
}

func TestFindAtSeams(t *testing.T) {
	own, err := New(Kinds, []Pattern{{"badge", `\bEMP-\d{6}\b`}})
	if err != nil {
		t.Fatal(err)
	}
	token := "ghp_" + strings.Repeat("aB3", 12)
	for pieces, want := range map[string]string{
		"Thinking|4111 1111| 1111 1111|Done": "4111 1111 1111 1111", "Step 1|41111111|11111111|2 left": "4111111111111111", "a|DE89370400|440532013000|b": "DE89370400440532013000",
		"Thinking|" + token[:9] + "|" + token[9:]: token, "x|EMP-12|3456|y": "EMP-123456", "a|+1 415| 555 0132|b": "+1 415 555 0132",
		"bo@example.com|failed": "bo@example.com", "bo@example.co|m": "bo@example.com", "react@latest.|Building": "", "bo@example.com.|Run": "bo@example.com", "Bo@Example|.Com": "Bo@Example.Com", "иван@почта.|рф": "иван@почта.рф", "bo@acme.own|net": "bo@acme.ownnet",
		"deploy@web1.|running": "", "T|EMP-12|34567": "",
	} {
		var text, got string
		var seams []int
		for piece := range strings.SplitSeq(pieces, "|") {
			seams, text = append(seams, len(text)), text+piece
		}
		matches, _ := own.Find([]byte(text), nil, seams[1:])
		for _, m := range matches {
			got += text[m.Start:m.End]
		}
		if got != want {
			t.Errorf("%q has %q", pieces, got)
		}
	}
}

func TestTail(t *testing.T) {
	own, err := New(Kinds, []Pattern{{"badge", `\bEMP-\d{6}\b`}, {"project", `(?i)blue bird`}})
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string][2]string{
		"Done. ": {}, "Working...": {}, "Working on it": {"it", ""}, "on 2026-12-31": {"2026-12-31", ""}, "Step 3": {"3", ""}, "card 4111 11": {"4111 11", "4111 11"},
		"to bo@exa": {"bo@exa", "bo@exa"}, "key ghp_abc": {"ghp_abc", "ghp_abc"}, "is EMP-12": {"EMP-12", "EMP-12"}, "the BLUE b": {"BLUE b", "BLUE b"},
		"a -----BEGIN PRIVATE KEY-----\nMII ": {"-----BEGIN PRIVATE KEY-----\nMII ", "-----BEGIN PRIVATE KEY-----\nMII "}, "tel: 9876543": {"9876543", "9876543"}, "Rows: 45000": {"45000", ""},
		"-----BEGIN PRIVATE KEY----- is how keys begin, ": {},
	} {
		if tail := own.Tail([]byte(text), nil); [2]string{text[tail.Possible:], text[tail.Likely:]} != want {
			t.Errorf("%q has the tails %q and %q", text, text[tail.Possible:], text[tail.Likely:])
		}
	}
}

func TestBadSettingsAreRefusedWithoutQuotingThem(t *testing.T) {
	for expression, want := range map[string]string{`hush(?=x)`: "no RE2", `(hush)?`: "empty text", strings.Repeat("hush", 2000): "4 KiB"} {
		if _, err := New(nil, []Pattern{{"k", expression}}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.20s: %v", expression, err)
		}
	}
	if _, err := New([]string{"ssn"}, nil); err == nil || !strings.Contains(err.Error(), SSN) {
		t.Errorf("an unknown kind gave %v", err)
	}
	if _, err := all.Find([]byte(strings.Repeat("a@b.cd ", MaxMatches+1)), nil, nil); !errors.Is(err, ErrTooMany) {
		t.Errorf("too many values gave %v", err)
	}
}

// FuzzFind also holds Tail to its promise: no value begins before the tail and ends after the text.
func FuzzFind(f *testing.F) {
	g := newGenerator()
	for _, kind := range Kinds {
		for range 20 {
			f.Add(g.inProse(g.values()[kind]()), g.UintN(40))
		}
	}
	f.Fuzz(func(t *testing.T, text string, cut uint) {
		matches, _ := all.Find([]byte(text), nil, nil)
		end := int(cut % uint(len(text)+1))
		beginning := strings.ToValidUTF8(text[:end], "")
		tail := all.Tail([]byte(beginning), nil)
		if tail.Possible < 0 || tail.Possible > tail.Likely || tail.Likely > len(beginning) {
			t.Fatalf("%q has the tail %v", beginning, tail)
		}
		across, _ := all.Find([]byte(text), nil, slices.Compact([]int{min(end/2+1, end), end}))
		if slices.ContainsFunc(across, func(m Match) bool { return m.Start < 0 || m.Start >= m.End || m.End > len(text) }) {
			t.Fatalf("%q has %v across its seams", text, across)
		}
		for _, m := range matches {
			if m.Start < 0 || m.Start >= m.End || m.End > len(text) || len(beginning) == end && end < MaxSecretTail && m.Start < tail.Possible && m.End > end {
				t.Fatalf("%q has %v, and its first %d bytes the tail %v", text, m, end, tail)
			}
		}
	})
}

// BenchmarkFind scans texts of two sizes, so that it shows whether the time is linear. The last ones are made to be slow.
func BenchmarkFind(b *testing.B) {
	g := newGenerator()
	var prose, logs strings.Builder
	for prose.Len() < 64<<10 {
		prose.WriteString("The agent looked at the 12 open invoices from March, and asked whether it should send a reminder. ")
		for _, sort := range slices.Sorted(maps.Keys(g.lookalikes())) {
			fmt.Fprintf(&logs, `{"level":"info","value":%q},`, g.lookalikes()[sort]())
		}
	}
	texts := map[string]string{"prose": prose.String(), "JSON logs": logs.String(), "digits": "1 ", "JWT starts": "eyJ-", "token starts": "sk-", "at signs": "a@", "key starts": "-----BEGIN PRIVATE KEY-----"}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		for _, size := range []int{1 << 20, 16 << 20} {
			text := []byte(strings.Repeat(texts[name], size/len(texts[name])+1))[:size]
			b.Run(fmt.Sprintf("%s/%dMiB", name, size>>20), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					_, _ = all.Find(text, nil, nil)
				}
			})
		}
	}
}
