package commands

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// sent is what `caddy a2a send --json` prints.
type sent struct {
	TaskID    string `json:"task_id"`
	ContextID string `json:"context_id"`
	State     string
	Text      string
	Data      []Fields
	Files     []struct {
		Name, Path string
		Base64     []byte
	}
	ErrorKind string `json:"error_kind"`
}

const alicesHeader = "--header=X-API-Key: " + AliceKey

func sendJSON(c *Caddy, status int, args ...string) sent {
	c.T.Helper()
	return *Parse[sent](c.T, []byte(c.ExpectCLI(append(Words("send", "--json"), args...), status, "{\n")))
}

func TestSendTalksToAnyAgent(t *testing.T) {
	t.Parallel()
	c := NewCaddy(t)
	only := func(binding, version, path string, streams bool) string {
		a := GoAgent(t)
		at := a.At(binding, path)
		at["protocolVersion"] = version
		a.SetCard(Fields{"supportedInterfaces": []Fields{at}, "capabilities": Fields{"streaming": streams}})
		return "http://" + a.Address
	}
	file := testkit.WriteFile(t, "notes.bin", "\x00\xff bytes")
	data := WriteFile(t, "\ufeff{\"n\": 1}\r\n")
	for name, url := range map[string]string{
		"JSONRPC 1.0": only("JSONRPC", "1.0", "/rpc", true), "HTTP+JSON 1.0": only("HTTP+JSON", "1.0", "/rest", false), "GRPC 1.0": only("GRPC", "1.0", "", true),
		"JSONRPC 0.3": "http://" + GoAgent03(t).Address, "GRPC 0.3": only("GRPC", "0.3", "", false), "HTTP+JSON 0.3": "http://" + JSAgent(t, "0.3", "HTTP+JSON"),
	} {
		if stdout := c.ExpectCLI(Words("send", url, "héllo\tthere"), 0, "by "+name+". Its card is not signed."); stdout != "héllo\tthere\n" {
			t.Errorf("by %s, the answer is %q", name, stdout)
		}
		got := sendJSON(c, 0, url, "all", "--data", "@"+data, "--file", file)
		if got.State != "completed" || got.Text != "all" || ToJSON(got.Data) != `[{"n":1}]` || len(got.Files) != 1 || string(got.Files[0].Base64) != "\x00\xff bytes" {
			t.Errorf("by %s, the result is %+v", name, got)
		}
	}
}

func TestSendThroughTheGateway(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+OIDCBlock("idp", testkit.NewIssuer(t), "")+"require partners\nrequire idp use\nfiles /files\noperation SendStreamingMessage {\nscopes admin\n}")
	a.Untouched(t, func() {
		c.ExpectCLI(Words("send", c.URL, "hello"), 1, "Its card is verified", "UNAUTHENTICATED", "--header 'X-API-Key: YOUR_API_KEY'", "or OpenID Connect token from http://127.0.0.1", "with the scopes use")
		c.ExpectCLI(Words("send", c.URL, alicesHeader), 1, "nothing to send")
		c.ExpectCLI(Words("send", c.URL, alicesHeader, "--data", "{n: 1}"), 1, "expected JSON")
		c.ExpectCLI(Words("send", c.URL, alicesHeader, "hello", "--output", WriteFile(t, "")), 1, "--output")
	})
	c.ExpectCLI(Words("send", c.URL, "-H", "X-API-Key: "+BobKey, "without a stream"), 0, "without a stream")

	asked := sendJSON(c, 0, c.URL, alicesHeader, "ask")
	answered := sendJSON(c, 0, c.URL, alicesHeader, "--task", asked.TaskID, "this one")
	again := sendJSON(c, 0, c.URL, alicesHeader, "--context", asked.ContextID, "more")
	if asked.State != "input-required" || asked.Text != "Which one?" || answered.TaskID != asked.TaskID || answered.Text != "this one" || again.ContextID != asked.ContextID || again.TaskID == asked.TaskID {
		t.Errorf("the conversation is %+v, %+v and %+v", asked, answered, again)
	}
	c.ExpectCLI(Words("send", c.URL, alicesHeader, "fail"), 1, "has ended as failed")
	if got := sendJSON(c, 1, c.URL, alicesHeader, "--task", "none", "hello"); got.ErrorKind != "TASK_NOT_FOUND" {
		t.Errorf("got %+v", got)
	}

	slow := sendJSON(c, 1, c.URL, alicesHeader, "--wait", "100ms", "steps")
	a.Step <- struct{}{}
	a.Step <- struct{}{}
	c.ExpectCLI(Words("send", c.URL, alicesHeader, "--task", slow.TaskID), 0, "step\nstep\n")

	saved := sendJSON(c, 0, c.URL, alicesHeader, "--output", t.TempDir(), "file").Files[0].Path
	if filepath.Base(saved) != "report.txt" || Read(t, saved) == "" {
		t.Errorf("the link's file is saved as %q", saved)
	}

	// The card is the gateway's, so a change to it breaks the signature.
	copied := GoAgent(t)
	copied.SetDocument(strings.Replace(c.Get(CardPath).Body, "Echoes.", "Pays.", 1))
	a.Untouched(t, func() {
		c.ExpectCLI(Words("send", "http://"+copied.Address, alicesHeader, "--jwks", c.URL+"/.well-known/jwks.json", "hello"), 1, "nothing is sent", "no signature holds")
		c.ExpectCLI(Words("send", "http://"+a.Address, "--jwks", c.URL+"/.well-known/jwks.json", "hello"), 1, "not signed")
	})
}

func TestSendTrustsNothingOfTheAgents(t *testing.T) {
	t.Parallel()
	a, elsewhere, c := GoAgent(t), GoAgent(t), NewCaddy(t)
	const controls = "\x1b]0;title\x07\u009b2J\r\u202e"
	a.SetCard(Fields{"name": controls, "capabilities": Fields{}})
	parts := []Fields{{"text": "one\r\ntwo 👩‍💻 " + controls}, {"data": Fields{"k": controls}}, {"url": "http://" + elsewhere.Address + "/f"}}
	for _, name := range []string{"../../up", "/etc/absolute", `..\..\back`, ".bashrc", "-rf", "..", "taken.txt", "link", controls, strings.Repeat("é", 300) + ".pdf"} {
		parts = append(parts, Fields{"raw": "aGk=", "filename": name})
	}
	reply := func(result Fields) {
		a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, ToJSON(result))
		})
	}
	reply(Fields{"jsonrpc": "2.0", "id": "1", "result": Fields{"task": Fields{
		"id": controls, "contextId": controls, "status": Fields{"state": "TASK_STATE_COMPLETED"}, "artifacts": []Fields{{"artifactId": "a", "parts": parts}},
	}}})
	outer := t.TempDir()
	inner := filepath.Join(outer, "a", "b")
	Must(t, os.MkdirAll(inner, 0o700))
	Must(t, os.Symlink(filepath.Join(outer, "target"), filepath.Join(inner, "link")))
	testkit.Replace(t, filepath.Join(inner, "taken.txt"), "mine")

	active := regexp.MustCompile("[\x00-\x08\x0b-\x1f\u007f-\u009f\u202e]")
	harmless := func(args ...string) string {
		t.Helper()
		stdout, stderr, _ := c.CLI(append(Words("send", "http://"+a.Address, "hello"), args...)...)
		if active.MatchString(stdout+stderr) || strings.Contains(stderr, "panic") {
			t.Errorf("with %q, it has printed %q and %q", args, stdout, stderr)
		}
		return stdout
	}
	harmless("--json")
	if stdout := harmless("--output", inner); !strings.HasPrefix(stdout, "one\ntwo 👩‍💻 ") || !strings.Contains(stdout, elsewhere.Address) || elsewhere.Requests() > 0 {
		t.Errorf("it has printed %q, and made %d requests elsewhere", stdout, elsewhere.Requests())
	}
	beside, _ := filepath.Glob(filepath.Join(outer, "*"))
	within, _ := filepath.Glob(filepath.Join(inner, `[^.\-]*`))
	if len(beside) != 1 || len(within) != 12 || Read(t, filepath.Join(inner, "taken.txt")) != "mine" || Read(t, filepath.Join(inner, "taken-2.txt")) != "hi" {
		t.Errorf("there are %q, and in the directory %q", beside, within)
	}
	reply(Fields{"jsonrpc": "2.0", "id": "1", "error": Fields{"code": -32603, "message": controls}})
	harmless()

	a.SetScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	c.ExpectCLI(Words("send", "http://"+a.Address, "hello", "--wait", "1ms"), 1, "has not answered within 1ms")

	// A card leads neither to another private address, nor with a credential to another host.
	a.SetScript(nil)
	a.SetCard(Fields{"supportedInterfaces": []Fields{elsewhere.At("JSONRPC", "/rpc")}})
	elsewhere.Untouched(t, func() { c.ExpectCLI(Words("send", "http://"+a.Address, "hello"), 0, "at http://"+a.Address) })
	a.SetCard(Fields{"supportedInterfaces": []Fields{{"url": "https://api.example/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}}})
	a.Untouched(t, func() {
		c.ExpectCLI(Words("send", "http://"+a.Address, alicesHeader, "hello"), 1, "nothing is sent", "--via https://api.example")
		c.ExpectCLI(Words("send", "http://"+a.Address, alicesHeader, "--via", "http://"+elsewhere.Address, "hello"), 0, "hello")
	})
}
