package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"
)

// FuzzOutline checks that an outline is bounded, is the same however its message is cut into
// pieces, and is valid if the message is.
func FuzzOutline(f *testing.F) {
	f.Add([]byte(`{"id":"T","history":[{"a":"]\""}],"status":{"state":"working"}}`), 9)
	f.Add([]byte(`{"a":"`+strings.Repeat(`\\`, maxOutlineString)+`"}`), 7)
	f.Add(Frame([]byte("\x0a\x09\x0a\x01T\x12\x7fcut")), 3)
	f.Fuzz(func(t *testing.T, message []byte, cut int) {
		cut = min(max(cut, 0), len(message))
		var whole, pieces JSONOutline
		whole.Add(message)
		pieces.Add(message[:cut])
		pieces.Add(message[cut:])
		if got := whole.Bytes(); !bytes.Equal(got, pieces.Bytes()) || len(got) > maxOutline || len(got) < maxOutline && json.Valid(message) && !json.Valid(got) {
			t.Fatalf("got %q, and from pieces %q", got, pieces.Bytes())
		}
		var frame FrameOutline
		frame.Add(message[:cut])
		frame.Add(message[cut:])
		if got := frame.Bytes(); got != nil {
			if _, err := Unframe(got); err != nil {
				t.Fatalf("%q: %v", got, err)
			}
		}
	})
}

// FuzzBase64 checks that accepted text decodes, and to the bytes that its own alphabet gives.
func FuzzBase64(f *testing.F) {
	f.Add("+/8=\r\n")
	f.Add("-_8")
	f.Fuzz(func(t *testing.T, text string) {
		converted := []byte(text)
		digits, ok := StandardBase64(converted)
		got, err := base64.RawStdEncoding.DecodeString(string(converted[:digits]))
		if ok && err != nil {
			t.Fatal(err)
		}
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			if want, err := encoding.DecodeString(text); err == nil && (!ok || !bytes.Equal(got, want)) {
				t.Fatalf("got %q, %t, want %q", got, ok, want)
			}
		}
	})
}
