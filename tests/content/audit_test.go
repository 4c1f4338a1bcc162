package content

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

type auditEntry struct {
	Time, Agent, Caller, Operation, Direction, Outcome, State string
	RequestID                                                 string `json:"request_id"`
	TaskID                                                    string `json:"task_id"`
	ContextID                                                 string `json:"context_id"`
	Parts                                                     []Fields
	Error                                                     struct{ Kind, Rule string }
}

// entriesOf waits until a record has a number of entries with a request id.
func entriesOf(t *testing.T, record, requestID string, count int) (entries []auditEntry) {
	t.Helper()
	Eventually(t, "the entries of "+requestID, func() bool {
		entries = nil
		for line := range strings.Lines(Read(t, record)) {
			if strings.HasSuffix(line, "\n") && strings.Contains(line, `"request_id":"`+requestID+`"`) {
				entries = append(entries, *Parse[auditEntry](t, []byte(line)))
			}
		}
		return len(entries) >= count
	})
	return entries
}

func TestTheRecordHasOneShape(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+BothVersions+"audit {\nmax_text 100\n}")
	record, content, token := filepath.Join(c.Home, "caddy", "a2a", "audit.log"), []byte{0, 1, 2, 0xff}, "ghp_"+strings.Repeat("a1B", 12)
	want := ToJSON([]Fields{
		{"kind": "text", "text": "two\nlines, [secrets], REDACTED", "size": len("two\nlines, " + token + ", " + BobKey)},
		{"kind": "text", "text": strings.Repeat("é", 50), "size": 200, "cut": true},
		{"kind": "data", "data": Fields{"a": []int{1}, "b": "c"}, "size": 17},
		{"kind": "file", "name": "a.bin", "media_type": "application/pdf", "size": 4, "sha256": fmt.Sprintf("%x", sha256.Sum256(content))},
		{"kind": "file", "media_type": "image/png", "url": "https://files.test/a.png", "size": 0},
	})
	// The 0.3 clients of Go's 1.x SDK and of JavaScript each lose a file's name or change its bytes on some bindings.
	EachClient(t, c.URL, slices.Concat(Clients1, BothSDKs(p.V03, p.JSONRPC)), func(t *testing.T, sdk Client) {
		file, request := a2a.NewRawPart(content), Message("two\nlines, "+token+", "+BobKey)
		file.MediaType, file.Filename = "application/pdf", "a.bin"
		request.Message.Parts = append(request.Message.Parts, a2a.NewTextPart(strings.Repeat("é", 100)), a2a.NewDataPart(Fields{"b": "c", "a": []any{1.0}}), file,
			a2a.NewFileURLPart("https://user:hunter2@files.test/a.png?signature=hunter2", "image/png"))
		id := strings.NewReplacer(" ", "-", "+", "-").Replace(sdk.String())
		sdk = sdk.As(Headers{"X-API-Key": AliceKey, "X-Request-Id": id})
		task := Result[*a2a.Task](sdk, p.SendMessage, request)
		Result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})

		entries := entriesOf(t, record, id, 3)
		for i, role := range []string{"user", "agent"} {
			for _, part := range entries[i].Parts {
				if part["role"] != role || (part["message_id"] == nil) == (part["artifact_id"] == nil) {
					t.Errorf("a part of the %s is %v", role, part)
				}
				delete(part, "role")
				delete(part, "message_id")
				delete(part, "artifact_id")
			}
			if got := ToJSON(entries[i].Parts); got != want {
				t.Errorf("the %s's parts are\n%s, want\n%s", role, got, want)
			}
		}
		answer, poll := entries[1], entries[2]
		if answer.Time == "" || answer.Agent != c.URL || answer.Caller != "alice" || answer.Operation != "SendMessage" || answer.TaskID != string(task.ID) ||
			answer.ContextID != task.ContextID || answer.State != "completed" || poll.Operation != "GetTask" || len(poll.Parts) > 0 {
			t.Errorf("the entries are %+v", entries)
		}
	})

	c.Send("X-API-Key", "wrong", "X-Request-Id", "unknown").Expect(t, 401)
	c.RPC("SendMessage", SendParams("hi", `,"taskId":"none"`, ""), "X-Request-Id", "foreign").Expect(t, 200, "-32001")
	unknown, foreign := entriesOf(t, record, "unknown", 1)[0], entriesOf(t, record, "foreign", 1)[0]
	if unknown.Outcome != "refused" || unknown.Error.Rule != "auth" || foreign.Error.Rule != "ownership" || foreign.Parts[0]["text"] != "hi" {
		t.Errorf("refused sends are on record as %+v and %+v", unknown, foreign)
	}
	for _, secret := range []string{AliceKey, BobKey, token, "hunter2"} {
		if strings.Contains(Read(t, record), secret) {
			t.Errorf("the record has %s", secret)
		}
	}
	if strings.Contains(c.Log.String(), "lines") {
		t.Error("the log has content")
	}
}

func TestTheRecordGoesOnAfterATornLine(t *testing.T) {
	t.Parallel()
	record := WriteFile(t, `{"format":1,"ti`)
	c := Front(t, GoAgent(t).Address, Partners+"audit {\noutput file "+record+"\n}")
	c.Send("X-Request-Id", "next").Expect(t, 200)
	if entries := entriesOf(t, record, "next", 2); entries[0].Direction != "request" {
		t.Errorf("the entries are %+v", entries)
	}
}

func TestSendsWaitForTheRecordsCollector(t *testing.T) {
	t.Parallel()
	a, address, collected := GoAgent(t), testkit.FreeAddress(t), new(testkit.Log)
	c := Front(t, a.Address, Partners+"audit {\noutput net "+address+" {\nsoft_start\n}\n}")
	isRefused := func() {
		a.Untouched(t, func() {
			c.RPC("SendMessage", SendParams("never sent", "", "")).Expect(t, 503, "cannot keep its record")
		})
	}
	isRefused()
	c.AdminCall("GET", "/a2a/agents", "").Expect(t, 200, "audit_error")

	listener, err := net.Listen("tcp", address)
	Must(t, err)
	conn, err := listener.Accept()
	Must(t, err)
	go func() { _, _ = io.Copy(collected, conn) }()
	task, _ := c.RPC("SendMessage", SendParams("on record", "", "")).Expect(t, 200, "COMPLETED").IDs()
	Eventually(t, "the answer's entry", func() bool { return strings.Count(collected.String(), "on record") == 2 })

	Must(t, listener.Close())
	Must(t, conn.Close())
	Eventually(t, "the gateway to notice", func() bool {
		c.RPC("GetTask", `{"id":"`+task+`"}`).Expect(t, 200, "on record")
		return strings.Contains(c.AdminCall("GET", "/a2a/agents", "").Body, "audit_error")
	})
	isRefused()
	if log := c.Log.String(); strings.Contains(log, "on record") || strings.Contains(log, "never sent") || c.Logged("event=audit_not_written") == 0 {
		t.Errorf("the log is %s", log)
	}
}
