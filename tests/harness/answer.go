package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// Answer is a whole HTTP response.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

func (a Answer) String() string { return fmt.Sprintf("%d %.600s", a.Status, a.Body) }

func (a Answer) Decode(t *testing.T, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.Body), into); err != nil {
		t.Fatalf("%v in %v", err, a)
	}
}

// Expect fails unless the answer has a status and holds some texts. JSON-RPC has its errors with status
// 200, so without a text the answer may not be such an error.
func (a Answer) Expect(t *testing.T, status int, texts ...string) Answer {
	t.Helper()
	if status == http.StatusOK && len(texts) == 0 && testkit.IsRPCError(a.Body) {
		t.Errorf("got the error %v", a)
	}
	if a.Status != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(a.Body, text) }) {
		t.Errorf("got %v, want %d with %q", a, status, texts)
	}
	return a
}

// IDs returns those of the task in an answer to SendMessage, or "".
func (a Answer) IDs() (task, context string) {
	var body struct {
		Result struct {
			Task struct{ ID, ContextID string }
		}
	}
	_ = json.Unmarshal([]byte(a.Body), &body) // any other answer has no ids
	return body.Result.Task.ID, body.Result.Task.ContextID
}
