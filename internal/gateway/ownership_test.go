package gateway_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"go.uber.org/zap"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// abandon starts a send whose client leaves once the agent has it. The agent then waits
// for release, or for its request to be cancelled. abandon returns the end of the call.
func (g *rig) abandon(headers ...string) <-chan outcome {
	ctx, hangUp := context.WithCancel(g.t.Context())
	ended := make(chan outcome, 1)
	go func() {
		r := request("POST /rpc", strings.NewReader(rpc("SendMessage", send("hello"))), headers...)
		ended <- g.do(r.WithContext(context.WithValue(ctx, hangUpKey{}, hangUp)))
	}()
	<-ctx.Done()
	return ended
}

type hangUpKey struct{}

func slowAgent(release <-chan struct{}) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		_, _ = io.Copy(io.Discard, r.Body)
		r.Context().Value(hangUpKey{}).(context.CancelFunc)()
		select {
		case <-r.Context().Done():
			return r.Context().Err()
		case <-release:
		}
		id := r.Header.Get("X-A2a-Caller")
		return replies(http.StatusOK, "application/json", result(`{"task":{"id":"`+id+`"}}`))(w, r)
	}
}

func TestAbandonedSendsCountAsOpenCalls(t *testing.T) {
	g := newRig(t, native, isolated, func(c *Config) { c.Calls.Plain.Count = 300 })
	release := make(chan struct{})
	g.agent = slowAgent(release)
	var waiting []<-chan outcome
	for range 300 {
		waiting = append(waiting, g.abandon())
	}
	g.untouched(func() { g.call(sendLine, send("one too many")).expect(429) })
	bobs := g.abandon("X-API-Key", bobKey)
	close(release)
	for _, ended := range append(waiting, bobs) {
		if got := <-ended; got.TaskID != got.Caller.Name || got.Completed || got.Err != nil {
			t.Fatalf("got %+v", got.Record)
		}
	}
}

func TestAbandonedSendWaitsOnlySoLong(t *testing.T) {
	g := newRig(t, native, isolated, func(c *Config) { c.WaitForIDs = time.Millisecond })
	g.agent = slowAgent(nil)
	if got := <-g.abandon(); got.status != 499 {
		t.Errorf("got %v", got)
	}
}

func TestSendWhoseClientLeftFirstIsNotSent(t *testing.T) {
	g := newRig(t, native, isolated)
	ctx, hangUp := context.WithCancel(t.Context())
	g.agent = func(_ http.ResponseWriter, r *http.Request) error {
		hangUp()
		body, err := io.ReadAll(r.Body)
		if len(body) > 0 {
			t.Error("the agent got the message")
		}
		return err
	}
	g.do(request("POST /rpc/message:send", strings.NewReader(send("hello"))).WithContext(ctx)).expect(499)
}

func inContext(id string) string { return `{"message":{"contextId":"` + id + `","parts":[]}}` }

// isTaken reports whether bob is kept out of a context.
func (g *rig) isTaken(context string) bool {
	g.agent = replies(http.StatusBadRequest, "text/plain", "no")
	return g.call("POST /rpc/message:send", inContext(context), "X-API-Key", bobKey).status == http.StatusNotFound
}

func rpcError(code int, more string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":"7","error":{"code":%d,"message":"no"%s}}`, code, more)
}

func TestMadeUpContextStaysOnlyIfTheAgentMayHaveIt(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		for name, test := range map[string]struct {
			agent upstream.Next
			stays bool
		}{
			"invalid":           {replies(200, "application/json", rpcError(-32602, "")), false},
			"invalid in stream": {replies(200, "text/event-stream", event(rpcError(-32005, ""))), false},
			"HTTP 429":          {replies(429, "text/plain", "later"), false},
			"error with an id":  {replies(400, "application/json", `{"jsonrpc":"2.0","result":{"id":"request-1"}}`), false},
			"HTTP 500":          {replies(500, "application/json", rpcError(-32602, "")), true},
			"unreachable":       {func(http.ResponseWriter, *http.Request) error { return upstream.ErrNotSent }, false},
			"later handler": {func(w http.ResponseWriter, r *http.Request) error {
				_, _ = io.ReadAll(r.Body)
				return upstream.Refusal(403, w.Header(), "no")
			}, false},
			"answered":       {replies(200, "application/json", result(`{"message":{"messageId":"m"}}`)), true},
			"internal error": {replies(200, "application/json", rpcError(-32603, "")), true},
			"HTTP 503":       {replies(503, "text/plain", "reset"), true},
			"broken off":     {thenDies(replies(200, "application/json", "{")), true},
			"error after a task": {
				replies(200, "text/event-stream", event(result(`{"task":{"id":"T"}}`)), event(rpcError(-32602, ""))), true,
			},
		} {
			g.agent = test.agent
			g.call("POST /rpc", rpc("SendStreamingMessage", inContext(name)))
			if g.isTaken(name) != test.stays {
				t.Errorf("%s: the context should stay: %t", name, test.stays)
			}
		}

		// A refusal takes nothing that the caller had before.
		g.agent = replies(200, "application/json", rpcError(-32602, ""))
		g.call("POST /rpc", rpc("SendMessage", inContext("answered")))
		if !g.isTaken("answered") {
			t.Error("a context in use was given up")
		}
	})
}

func TestRefusedSendLeavesAContextToOneThatIsUnderWay(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		const sends = 20
		var arrived, ended sync.WaitGroup
		arrived.Add(sends)
		refuse, done := make(chan struct{}), make(chan struct{})
		g.agent = func(w http.ResponseWriter, r *http.Request) error {
			arrived.Done()
			<-refuse
			return replies(400, "text/plain", "no")(w, r)
		}
		for range sends {
			ended.Go(func() {
				g.call("POST /rpc/message:send", inContext("c")).expect(400)
				done <- struct{}{}
			})
		}
		arrived.Wait()
		for left := sends - 1; left >= 0; left-- {
			refuse <- struct{}{}
			<-done
			if g.isTaken("c") != (left > 0) {
				t.Errorf("wrong with %d sends under way", left)
			}
		}
		ended.Wait()
	})
}

func TestErrorsCarryNoTaskOfAnother(t *testing.T) {
	g := newRig(t, native, isolated)
	g.call("POST /rpc", rpc("SendMessage", send("hello")), "X-API-Key", bobKey).expect(200, "INPUT_REQUIRED")
	g.agent = replies(200, "application/json", result(`{"task":{"id":"own","contextId":"own"}}`))
	g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "own")

	gzipped := func(w http.ResponseWriter, r *http.Request) error {
		var body bytes.Buffer
		compressor := gzip.NewWriter(&body)
		_, _ = io.WriteString(compressor, task)
		_ = compressor.Close()
		w.Header().Set("Content-Encoding", "gzip")
		return replies(500, "application/json", body.String())(w, r)
	}
	var causes []string
	for name, agent := range map[string]upstream.Next{
		"gzipped":        gzipped,
		"as SSE":         replies(500, "text/event-stream", ": c\n\n", event(rpcError(1, "")), "data: {\"a\":\ndata: "+task+"}\n\n"),
		"in data":        replies(200, "application/json", rpcError(-32002, `,"data":{"list":[`+task+`]}`)),
		"in an event":    replies(200, "text/event-stream", event(rpcError(-32603, `,"data":{"task_id":"T","note":"WORKING"}`))),
		"by its context": replies(400, "application/json", `{"error":{"details":[{"contextId":"C","note":"WORKING"}]}}`),
		"cut off":        replies(500, "application/json", `{"a":{"status":"WORKING","id":"T",`),
		"unknown":        replies(200, "application/json", rpcError(-32002, `,"data":{"id":"U","status":"WORKING"}`)),
	} {
		g.agent = agent
		got := g.call("POST /rpc", rpc("SendStreamingMessage", send("hello"))).expect(200, "withheld")
		if strings.Contains(got.body, "WORKING") || got.header["Content-Encoding"] != nil {
			t.Errorf("%s: %v", name, got)
		}
		if listed := g.call("POST /rpc", rpc("ListTasks", "{}")); strings.Contains(listed.body, "WORKING") {
			t.Errorf("%s, in a list: %v", name, listed)
		}
		if strings.Contains(got.body, "-32002") { // the client cannot tell an unknown task from another's
			causes = append(causes, got.body, got.Err.Cause.Error())
		}
	}
	if len(causes) != 4 || causes[0] != causes[2] || causes[1] == causes[3] {
		t.Errorf("got %q", causes)
	}

	for _, body := range []string{"<p>out of tea</p>", rpcError(-32002, `,"data":[{"id":"request-1","metadata":{"taskId":"own"}}]`)} {
		g.agent = replies(409, "text/plain", body)
		if got := g.call("POST /rpc", rpc("CancelTask", `{"id":"own"}`)).expect(409); got.body != body {
			t.Errorf("a harmless error changed: %v", got)
		}
	}
}

func TestGRPCStatusCarriesNoTaskOfAnother(t *testing.T) {
	g := newRig(t, native, isolated)
	g.call("POST /rpc", rpc("SendMessage", send("hello")), "X-API-Key", bobKey).expect(200, "INPUT_REQUIRED")
	for detail, passes := range map[protoadapt.MessageV1]bool{
		&a2apb.Task{Id: "T", Status: new(a2apb.TaskStatus)}:               false,
		&errdetails.ErrorInfo{Metadata: map[string]string{"taskId": "T"}}: false,
		&errdetails.ErrorInfo{Reason: "TASK_NOT_CANCELABLE"}:              true,
	} {
		detailed, _ := status.New(codes.FailedPrecondition, "no").WithDetails(detail)
		encoded, _ := proto.Marshal(detailed.Proto())
		for _, prefix := range []string{"", http.TrailerPrefix} {
			g.agent = func(w http.ResponseWriter, r *http.Request) error {
				if prefix == "" {
					defer func() { _ = replies(200, "application/grpc", "")(w, r) }()
				} else {
					_ = replies(200, "application/grpc", "")(w, r)
				}
				w.Header().Set(prefix+"Grpc-Status", "9")
				w.Header().Set(prefix+"Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(encoded))
				return nil
			}
			if got := g.call(grpcService+"SendMessage", grpcSend); got.header.Get("Grpc-Status") != "9" || (got.header["Grpc-Status-Details-Bin"] != nil) != passes {
				t.Errorf("%v after %q: %v", detail, prefix, got)
			}
		}
	}
}

// unsynced is a store whose writes can be read, but fail to reach the disk.
type unsynced struct{ store.Owners }

func (s unsynced) Swap(ctx context.Context, changes []store.Change) (bool, error) {
	_, err := s.Owners.Swap(ctx, changes)
	return false, errors.Join(err, store.ErrFailed)
}

func TestAnIDWhoseWriteHasFailedDoesNotReachTheClient(t *testing.T) {
	t.Parallel()
	file, err := store.OpenFile(t.TempDir()+"/owners.db", zap.NewNop)
	testkit.Must(t, err)
	g := newRigOn(t, unsynced{file}, isolated)
	if got := g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "may have run"); strings.Contains(got.body, `"T"`) {
		t.Errorf("got %v", got)
	}
}
