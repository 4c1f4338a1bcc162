package credential

import (
	"bytes"
	"testing"
)

// FuzzFirstEvent checks that the start of a stream never shows another first event than the
// whole stream, as the watcher decides on the start whether the agent has refused.
func FuzzFirstEvent(f *testing.F) {
	f.Add([]byte(": a\r\ndata: {\"error\":{\"code\":-31401,\"message\":\"a\"}}\r\n\r\n"), 20)
	f.Fuzz(func(t *testing.T, stream []byte, cut int) {
		whole, _ := firstData(stream)
		if early, found := firstData(stream[:min(max(cut, 0), len(stream))]); found && !bytes.Equal(early, whole) {
			t.Fatalf("got %q from the start, and %q from all", early, whole)
		}
	})
}
