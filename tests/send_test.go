package tests

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// sent is what `caddy a2a send --json` prints.
type sent struct {
	TaskID    string `json:"task_id"`
	ContextID string `json:"context_id"`
	State     string
	Text      string
	Data      []fields
	Files     []struct {
		Name, Path string
		Base64     []byte
	}
	ErrorKind string `json:"error_kind"`
}

const alicesHeader = "--header=X-API-Key: " + aliceKey

func (c *caddy) sendJSON(status int, args ...string) sent {
	c.t.Helper()
	return *parse[sent](c.t, []byte(c.expectCLI(append(words("send", "--json"), args...), status, "{\n")))
}

func TestSendTalksToAnyAgent(t *testing.T) {
	t.Parallel()
	c := newCaddy(t)
	only := func(binding, version, path string, streams bool) string {
		a := goAgent(t)
		at := a.at(binding, path)
		at["protocolVersion"] = version
		a.setCard(fields{"supportedInterfaces": []fields{at}, "capabilities": fields{"streaming": streams}})
		return "http://" + a.address
	}
	file := testkit.WriteFile(t, "notes.bin", "\x00\xff bytes")
	data := writeFile(t, "\ufeff{\"n\": 1}\r\n")
	for name, url := range map[string]string{
		"JSONRPC 1.0": only("JSONRPC", "1.0", "/rpc", true), "HTTP+JSON 1.0": only("HTTP+JSON", "1.0", "/rest", false), "GRPC 1.0": only("GRPC", "1.0", "", true),
		"JSONRPC 0.3": "http://" + goAgent03(t).address, "GRPC 0.3": only("GRPC", "0.3", "", false), "HTTP+JSON 0.3": "http://" + jsAgent(t, "0.3", "HTTP+JSON"),
	} {
		if stdout := c.expectCLI(words("send", url, "héllo\tthere"), 0, "by "+name+". Its card is not signed."); stdout != "héllo\tthere\n" {
			t.Errorf("by %s, the answer is %q", name, stdout)
		}
		got := c.sendJSON(0, url, "all", "--data", "@"+data, "--file", file)
		if got.State != "completed" || got.Text != "all" || toJSON(got.Data) != `[{"n":1}]` || len(got.Files) != 1 || string(got.Files[0].Base64) != "\x00\xff bytes" {
			t.Errorf("by %s, the result is %+v", name, got)
		}
	}
}

func TestSendThroughTheGateway(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+oidcBlock("idp", testkit.NewIssuer(t), "")+"require partners\nrequire idp use\nfiles /files\noperation SendStreamingMessage {\nscopes admin\n}")
	a.untouched(t, func() {
		c.expectCLI(words("send", c.url, "hello"), 1, "Its card is verified", "UNAUTHENTICATED", "--header 'X-API-Key: YOUR_API_KEY'", "or OpenID Connect token from http://127.0.0.1", "with the scopes use")
		c.expectCLI(words("send", c.url, alicesHeader), 1, "nothing to send")
		c.expectCLI(words("send", c.url, alicesHeader, "--data", "{n: 1}"), 1, "expected JSON")
		c.expectCLI(words("send", c.url, alicesHeader, "hello", "--output", writeFile(t, "")), 1, "--output")
	})
	c.expectCLI(words("send", c.url, "-H", "X-API-Key: "+bobKey, "without a stream"), 0, "without a stream")

	asked := c.sendJSON(0, c.url, alicesHeader, "ask")
	answered := c.sendJSON(0, c.url, alicesHeader, "--task", asked.TaskID, "this one")
	again := c.sendJSON(0, c.url, alicesHeader, "--context", asked.ContextID, "more")
	if asked.State != "input-required" || asked.Text != "Which one?" || answered.TaskID != asked.TaskID || answered.Text != "this one" || again.ContextID != asked.ContextID || again.TaskID == asked.TaskID {
		t.Errorf("the conversation is %+v, %+v and %+v", asked, answered, again)
	}
	c.expectCLI(words("send", c.url, alicesHeader, "fail"), 1, "has ended as failed")
	if got := c.sendJSON(1, c.url, alicesHeader, "--task", "none", "hello"); got.ErrorKind != "TASK_NOT_FOUND" {
		t.Errorf("got %+v", got)
	}

	slow := c.sendJSON(1, c.url, alicesHeader, "--wait", "100ms", "steps")
	a.step <- struct{}{}
	a.step <- struct{}{}
	c.expectCLI(words("send", c.url, alicesHeader, "--task", slow.TaskID), 0, "step\nstep\n")

	saved := c.sendJSON(0, c.url, alicesHeader, "--output", t.TempDir(), "file").Files[0].Path
	if filepath.Base(saved) != "report.txt" || read(t, saved) == "" {
		t.Errorf("the link's file is saved as %q", saved)
	}

	// The card is the gateway's, so a change to it breaks the signature.
	copied := goAgent(t)
	copied.setDocument(strings.Replace(c.get(cardPath).body, "Echoes.", "Pays.", 1))
	a.untouched(t, func() {
		c.expectCLI(words("send", "http://"+copied.address, alicesHeader, "--jwks", c.url+"/.well-known/jwks.json", "hello"), 1, "nothing is sent", "no signature holds")
		c.expectCLI(words("send", "http://"+a.address, "--jwks", c.url+"/.well-known/jwks.json", "hello"), 1, "not signed")
	})
}

func TestSendTrustsNothingOfTheAgents(t *testing.T) {
	t.Parallel()
	a, elsewhere, c := goAgent(t), goAgent(t), newCaddy(t)
	const controls = "\x1b]0;title\x07\u009b2J\r\u202e"
	a.setCard(fields{"name": controls, "capabilities": fields{}})
	parts := []fields{{"text": "one\r\ntwo 👩‍💻 " + controls}, {"data": fields{"k": controls}}, {"url": "http://" + elsewhere.address + "/f"}}
	for _, name := range []string{"../../up", "/etc/absolute", `..\..\back`, ".bashrc", "-rf", "..", "taken.txt", "link", controls, strings.Repeat("é", 300) + ".pdf"} {
		parts = append(parts, fields{"raw": "aGk=", "filename": name})
	}
	reply := func(result fields) {
		a.setScript(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, toJSON(result))
		})
	}
	reply(fields{"jsonrpc": "2.0", "id": "1", "result": fields{"task": fields{
		"id": controls, "contextId": controls, "status": fields{"state": "TASK_STATE_COMPLETED"}, "artifacts": []fields{{"artifactId": "a", "parts": parts}},
	}}})
	outer := t.TempDir()
	inner := filepath.Join(outer, "a", "b")
	must(t, os.MkdirAll(inner, 0o700))
	must(t, os.Symlink(filepath.Join(outer, "target"), filepath.Join(inner, "link")))
	testkit.Replace(t, filepath.Join(inner, "taken.txt"), "mine")

	active := regexp.MustCompile("[\x00-\x08\x0b-\x1f\u007f-\u009f\u202e]")
	harmless := func(args ...string) string {
		t.Helper()
		stdout, stderr, _ := c.cli(append(words("send", "http://"+a.address, "hello"), args...)...)
		if active.MatchString(stdout+stderr) || strings.Contains(stderr, "panic") {
			t.Errorf("with %q, it has printed %q and %q", args, stdout, stderr)
		}
		return stdout
	}
	harmless("--json")
	if stdout := harmless("--output", inner); !strings.HasPrefix(stdout, "one\ntwo 👩‍💻 ") || !strings.Contains(stdout, elsewhere.address) || elsewhere.requests() > 0 {
		t.Errorf("it has printed %q, and made %d requests elsewhere", stdout, elsewhere.requests())
	}
	beside, _ := filepath.Glob(filepath.Join(outer, "*"))
	within, _ := filepath.Glob(filepath.Join(inner, `[^.\-]*`))
	if len(beside) != 1 || len(within) != 12 || read(t, filepath.Join(inner, "taken.txt")) != "mine" || read(t, filepath.Join(inner, "taken-2.txt")) != "hi" {
		t.Errorf("there are %q, and in the directory %q", beside, within)
	}
	reply(fields{"jsonrpc": "2.0", "id": "1", "error": fields{"code": -32603, "message": controls}})
	harmless()

	a.setScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	c.expectCLI(words("send", "http://"+a.address, "hello", "--wait", "1ms"), 1, "has not answered within 1ms")

	// A card leads neither to another private address, nor with a credential to another host.
	a.setScript(nil)
	a.setCard(fields{"supportedInterfaces": []fields{elsewhere.at("JSONRPC", "/rpc")}})
	elsewhere.untouched(t, func() { c.expectCLI(words("send", "http://"+a.address, "hello"), 0, "at http://"+a.address) })
	a.setCard(fields{"supportedInterfaces": []fields{{"url": "https://api.example/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}}})
	a.untouched(t, func() {
		c.expectCLI(words("send", "http://"+a.address, alicesHeader, "hello"), 1, "nothing is sent", "--via https://api.example")
		c.expectCLI(words("send", "http://"+a.address, alicesHeader, "--via", "http://"+elsewhere.address, "hello"), 0, "hello")
	})
}
