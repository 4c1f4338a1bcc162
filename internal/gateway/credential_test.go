package gateway_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// numbered is a kind of agent_auth whose credentials are 1, 2 and so on, up to a last one.
type numbered struct {
	issued atomic.Int64
	last   int64
}

func (n *numbered) Fetch(context.Context) (*agentauth.Credential, error) {
	number := n.issued.Add(1)
	if number > n.last {
		return nil, errors.New("there are no more")
	}
	return &agentauth.Credential{Apply: func(r *http.Request, _ []byte) error {
		r.Header.Set("X-Number", strconv.FormatInt(number, 10))
		return nil
	}}, nil
}

func withCredentials(count int64) func(*Config) {
	return func(c *Config) {
		c.AgentAuth = &credential.Keeper{Source: &numbered{last: count}, Cache: credential.NewCache()}
		c.CardIsAgents = func(*url.URL) bool { return true }
	}
}

// roundTripper is shown a request, and sends nothing.
type roundTripper func(*http.Request)

func (see roundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	see(r)
	return nil, errors.ErrUnsupported
}

// takesOnly is an agent that answers one credential in one way, and all others in another.
func takesOnly(number string, accept, refuse upstream.Next) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		var sent string
		_, _ = upstream.Send(roundTripper(func(leaving *http.Request) { sent = leaving.Header.Get("X-Number") }), r) //nolint:bodyclose // there is no response
		if sent == number {
			return accept(w, r)
		}
		w.Header().Set("X-Of-The-Refusal", "1")
		w.Header().Set("WWW-Authenticate", "Negotiate")
		return refuse(w, r)
	}
}

// withTrailer is an agent that sends a gRPC status after its header and messages.
func withTrailer(status string, messages ...string) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		_ = replies(http.StatusOK, "application/grpc", append([]string{""}, messages...)...)(w, r)
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
		return nil
	}
}

const (
	rpcRefusal = `{"jsonrpc":"2.0","id":7,"error":{"code":-31401,"message":"who are you?"}}`
	grpcGet    = "POST /lf.a2a.v1.A2AService/GetTask"
)

var framedTask = string(wire.Frame([]byte("\x12\x01T")))

func TestEachBindingsRefusalCausesOneMoreAttempt(t *testing.T) {
	large := strings.Repeat("x", mib/2)
	for name, test := range map[string]struct {
		line, body     string
		accept, refuse upstream.Next
	}{
		"HTTP 401":       {"POST /rpc/message:send", send(large), replies(200, "application/json", `{"task":`+task+`}`), replies(401, "text/html", "<p>", "no")},
		"endless 401":    {"GET /rpc/tasks/T", "", replies(200, "application/json", task), replies(401, "text/html", large, large)},
		"JSON-RPC error": {"POST /rpc", rpc("GetTask", `{"id":"T"}`), replies(200, "application/json", result(task)), replies(200, "application/json", "", rpcRefusal[:30], rpcRefusal[30:])},
		"gRPC trailer":   {grpcGet, framedTask, withTrailer("0", framedTask), withTrailer("16")},
		"gRPC header": {grpcGet, framedTask, withTrailer("0", framedTask), func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Grpc-Status", "16")
			return replies(200, "application/grpc")(w, r)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, native, withCredentials(3))
			g.agent = takesOnly("2", func(w http.ResponseWriter, r *http.Request) error {
				if body, _ := io.ReadAll(r.Body); string(body) != test.body {
					t.Errorf("the second attempt has %d bytes of %d", len(body), len(test.body))
				}
				return test.accept(w, r)
			}, test.refuse)
			if got := g.call(test.line, test.body).expect(200, "T"); got.Err != nil || g.requests.Load() != 2 || got.header["X-Of-The-Refusal"] != nil {
				t.Errorf("got %v after %d requests", got, g.requests.Load())
			}

			g.agent = takesOnly("none", nil, test.refuse)
			got := g.call(test.line, test.body)
			if got.Err == nil || got.Err.Reason != protocol.AgentAuthFailed || got.Err.MayHaveRun || g.requests.Load() != 4 || got.header["Www-Authenticate"] != nil {
				t.Errorf("got %v after %d requests", got, g.requests.Load())
			}
			// There is no fourth credential. The agent has not acted, so the client may try again.
			got = g.call(test.line, test.body)
			if got.Err == nil || got.Err.Reason != protocol.Unavailable || got.Err.RetryAfter == 0 || g.requests.Load() != 5 {
				t.Errorf("got %v after %d requests", got, g.requests.Load())
			}
		})
	}
}

func TestASendThatMayHaveRunIsNotRepeated(t *testing.T) {
	for name, test := range map[string]struct {
		line, body string
		refuse     upstream.Next
	}{
		"JSON-RPC": {"POST /rpc", rpc("SendMessage", send("a")), replies(200, "application/json", rpcRefusal)},
		"gRPC":     {"POST /lf.a2a.v1.A2AService/SendMessage", string(wire.Frame([]byte("\x12\x03\x0a\x01m"))), withTrailer("16")},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, native, withCredentials(2))
			g.agent = takesOnly("2", replies(200, "application/json", "{}"), test.refuse)
			if got := g.call(test.line, test.body); got.Err == nil || got.Err.Reason != protocol.AgentAuthFailed || !got.Err.MayHaveRun || g.requests.Load() != 1 {
				t.Errorf("got %v after %d requests", got, g.requests.Load())
			}
			if got := g.call(test.line, test.body); got.Err != nil || g.requests.Load() != 2 {
				t.Errorf("the next call has no new credential: %v", got)
			}
		})
	}
}

func TestWhatIsNoRefusalOfTheCredentialPasses(t *testing.T) {
	g := newRig(t, native, withCredentials(1))
	g.agent = takesOnly("none", nil, replies(403, "text/plain", "not for this caller"))
	if got := g.call("GET /rpc/tasks/T", "").expect(403, "not for this caller"); got.header["Www-Authenticate"] != nil {
		t.Errorf("got %v", got)
	}
	for _, padding := range []string{"", strings.Repeat(" ", 10_000)} {
		pieces := []string{`{"jsonrpc":"2.0",`, padding, `"id":7,"result":{"id":"-31401"}}`}
		g.agent = replies(200, "application/json", pieces...)
		if got := g.call("POST /rpc", rpc("GetTask", `{"id":"T"}`)); got.body != strings.Join(pieces, "") {
			t.Errorf("got %v", got)
		}
	}
	for status, agent := range map[string]upstream.Next{"5": withTrailer("5"), "16": withTrailer("16", framedTask)} {
		g.agent = agent
		if g.call(grpcGet, framedTask).header.Get("Grpc-Status") != status {
			t.Errorf("the status %s did not pass", status)
		}
	}
	g.agent = thenDies(takesOnly("none", nil, replies(200, "application/json", "")))
	if got := g.call("POST /rpc", rpc("SendMessage", send("a"))).expect(200, "may have run"); got.header["X-Of-The-Refusal"] != nil || g.requests.Load() != 6 {
		t.Errorf("got %v after %d requests", got, g.requests.Load())
	}
}

func TestARefusalInsideAStream(t *testing.T) {
	for name, option := range map[string]func(*Config){"passed on": native, "read": isolated} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, option, withCredentials(2))
			stream := func(data string) []string {
				return []string{"", ": ping\n\n", "id: 1\n", "data: " + data[:30], data[30:] + "\r\n", "\r\n"}
			}
			events := stream(result(`{"task":` + task + `}`))
			g.agent = takesOnly("2", replies(200, "text/event-stream", events...), replies(200, "text/event-stream", stream(rpcRefusal)...))
			if got := g.call("POST /rpc", rpc("SendStreamingMessage", send("a"))).expect(200, "data: ", "AGENT_AUTH_FAILED"); strings.Contains(got.body, "who are you") {
				t.Errorf("got %v", got)
			}
			if got := g.call("POST /rpc", rpc("SendStreamingMessage", send("a"))); got.body != strings.Join(events, "") || g.requests.Load() != 2 {
				t.Errorf("got %v after %d requests", got, g.requests.Load())
			}
		})
	}
}

func TestAKeptBodyIsFreedWhenTheResponseBegins(t *testing.T) {
	g := newRig(t, native, withCredentials(1))
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		err := replies(200, "text/event-stream", event(result(`{"task":`+task+`}`)))(w, r)
		if used := g.Budget.Used(); used != 0 {
			t.Errorf("an open stream holds %d bytes", used)
		}
		return err
	}
	g.call("POST /rpc", rpc("SendStreamingMessage", send(strings.Repeat("x", mib/2)))).expect(200, "WORKING")
}

func TestARefusedSendClaimsNoContext(t *testing.T) {
	g := newRig(t, native, isolated, withCredentials(2))
	inContext := rpc("SendMessage", strings.Replace(send("a"), `"role"`, `"contextId":"C","role"`, 1))
	g.agent = replies(401, "text/plain")
	g.call("POST /rpc", inContext).expect(502, "AGENT_AUTH_FAILED")
	g.agent = replies(200, "application/json", result(`{"task":`+task+`}`))
	g.call("POST /rpc", inContext, "X-API-Key", bobKey).expect(200, "WORKING")
}
