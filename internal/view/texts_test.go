package view_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// replacing edits a message, and returns it with the number of files that it could not read.
func replacing(m *view.Message, old, substitute string) (edited string, unreadable int, _ error) {
	memory := buffer.NewBudget(1<<20, 1<<18).Account("alice")
	held := memory.Reservation(buffer.Response)
	err := m.EditTexts(&held, func(text view.Text) ([]byte, error) {
		if text.IsUnreadable {
			unreadable++
		}
		if !bytes.Contains(text.Content, []byte(old)) {
			return nil, nil
		}
		return bytes.ReplaceAll(text.Content, []byte(old), []byte(substitute)), nil
	})
	return string(m.AppendEdited(nil)), unreadable, err
}

func TestEditTexts(t *testing.T) {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	wide := func(text string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	inPart := func(members string) string { return `{"message":{"parts":[{` + members + `}]}}` }
	file := func(mediaType, content string) string {
		return inPart(`"raw":"` + encode(content) + `","mediaType":"` + mediaType + `"`)
	}
	const ids = `{"task":{"id":"42","contextId":"42","history":[{"messageId":"42","taskId":"42","referenceTaskIds":["42"]}],"artifacts":[{"artifactId":"42"}],"later":{"task_id":"42"}}}`
	for before, want := range map[string]string{
		ids:                                    ids,
		inPart(`"text":"\u00342","TEXT":"42"`): inPart(`"text":"x","TEXT":"x"`),
		inPart(`"text":"a","text":"42","42":[42]`):                inPart(`"text":"a","text":"x","x":["x"]`),
		inPart(`"data":{"taskId":42.0,"a":4.2e1}`):                inPart(`"data":{"taskId":"x","a":"x"}`),
		inPart(`"data":{"x":1,"42":2,"\u00342":3}`):               inPart(`"data":{"x":1,"x 2":2,"x 3":3}`),
		inPart(`"url":"http://a/%342%2F?b=c+d%26%2B"`):            inPart(`"url":"http://a/x%2F?b=c%20d%26%2B"`),
		file("application/x-ndjson", "[42]\n[\"\\u00342\"]\n"):    file("application/x-ndjson", "[\"x\"]\n[\"x\"]\n"),
		file("application/x-www-form-urlencoded", "a=%342&b=%3D"): file("application/x-www-form-urlencoded", "a=x&b=%3D"),
		inPart(`"url":"data:,%23%342"`):                           inPart(`"url":"data:,%23x"`),
		file("text/csv", wide("é,42")):                            file("text/csv", wide("é,x")),
		file("text/plain; charset=latin1", "\xe9 42"):             file("text/plain; charset=latin1", "\xe9 x"),
		file("TEXT/plain", "\xe9 42"):                             file("TEXT/plain", "\xe9 x"),
		file("application/ld+json", "\ufeff[42,\"\\u00342\"]"):    file("application/ld+json", "\ufeff[\"x\",\"x\"]"),
		file("application/json", `{"cut": 42`):                    file("application/json", `{"cut": x`),
		`{"error":{"code":423,"status":"FAILED","message":"42","details":[{"reason":"42","metadata":{"taskId":"42","a":"42"}}]}}`: `{"error":{"code":423,"status":"FAILED","message":"x","details":[{"reason":"x","metadata":{"taskId":"42","a":"x"}}]}}`,
	} {
		if got, unreadable, err := replacing(view.Response(view.JSON, view.EventResult, []byte(before)), "42", "x"); got != want || unreadable > 0 || err != nil {
			t.Errorf("%s became\n%s, want\n%s (%v)", before, got, want, err)
		}
	}
	for _, before := range []string{file("image/png", "42"), file("", "42"), file("text/plain", "4\x002\x00"), inPart(`"raw":"4!","mediaType":"text/plain"`), inPart(`"url":"data:image/png;base64,NDI="`)} {
		if got, unreadable, _ := replacing(view.Response(view.JSON, view.EventResult, []byte(before)), "42", "x"); got != before || unreadable != 1 {
			t.Errorf("%s became %s", before, got)
		}
	}

	// The Python SDK encodes a file twice in 0.3's HTTP+JSON.
	twice := func(text string) string {
		return `{"message":{"content":[{"file":{"fileWithBytes":"` + encode(encode(text)) + `","mimeType":"text/plain"}}]}}`
	}
	if got, _, _ := replacing(view.Response(view.JSON03, view.EventResult, []byte(twice("is 42"))), "42", "x"); got != twice("is x") {
		t.Errorf("a file that is encoded twice became %s", got)
	}
	many := inPart(`"data":[` + strings.Repeat("42,", 50_000) + `42]`)
	if _, _, err := replacing(view.Response(view.JSON, view.EventResult, []byte(many)), "42", "x"); !errors.Is(err, buffer.ErrTooLarge) {
		t.Errorf("edits beyond the budget gave %v", err)
	}
}

// FuzzEditTexts checks that a message is still valid after its edits.
func FuzzEditTexts(f *testing.F) {
	seed(f)
	f.Add(`{"message":{"parts":[{"url":"data:text/plain;base64,YQ=="},{"raw":"WyJhIl0=","mediaType":"application/json"},{"url":"a?b=%61+a"}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, form := range forms {
			m := view.Response(form, view.EventResult, []byte(text))
			edited, _, err := replacing(m, "a", "[é]")
			if err != nil {
				continue
			}
			again := m.With([]byte(edited))
			if _, _, err := replacing(again, "a", "b"); err != nil && !errors.Is(err, buffer.ErrTooLarge) {
				t.Fatalf("%q became %q: %v", text, edited, err)
			}
		}
	})
}

func FuzzDataURL(f *testing.F) {
	f.Add("data:text/plain;base64,YQ%3D%3D", []byte("a%2"))
	f.Add("data,a", []byte{})
	f.Add("DATA:;charset=utf-8,%zz%4", []byte{0, 0xff, ','})
	f.Fuzz(func(t *testing.T, address string, content []byte) {
		if mediaType, read, isFile := view.ReadDataURL([]byte(address)); isFile && (len(read) > len(address) || !strings.EqualFold(address[:5], "data:")) {
			t.Errorf("%q is a file of the type %q with %q", address, mediaType, read)
		}
		for _, written := range []string{"data:a/b;base64," + base64.StdEncoding.EncodeToString(content), "data:a/b," + url.PathEscape(string(content))} {
			if mediaType, read, isFile := view.ReadDataURL([]byte(written)); !isFile || mediaType != "a/b" || !bytes.Equal(read, content) {
				t.Errorf("%q gives %q, %q, %t", written, mediaType, read, isFile)
			}
		}
	})
}
