package tasks

import (
	"context"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2aclient"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestTaskOutlivesTheClientThatLeft(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := GoAgent1(t)
		c := Front(t, a.Address, Isolated+"bridge\n"+store)
		for i, call := range [][2]string{
			{"/rpc", RPCBody("SendMessage", SendParams("ask", "", ""))},
			{"/rpc", RPCBody("SendStreamingMessage", SendParams("wait", "", ""))},
			{"/rpc/message:send", SendParams("ask", "", "")},
			{"/rpc/message:stream", SendParams("wait", "", "")},
		} {
			ctx, hangUp := context.WithCancel(t.Context())
			arrived, release := a.Hold()
			go func() {
				<-arrived
				hangUp()
			}()
			Do(HTTPClient, c.Request(ctx, "POST", call[0], call[1])).Expect(t, 0)
			c.Get(CardPath) // by now the gateway has noticed
			release()

			Eventually(t, "the task to be listed", func() bool { return len(c.Listed()) == i+1 })
			Eventually(t, "the request to the agent to end", func() bool { return a.Open.Load() == 0 })
			task := ByID(c.Listed()[0])
			a.Untouched(t, func() { c.RPC("GetTask", task, "X-API-Key", BobKey).Expect(t, 200, "-32001") })
			c.RPC("CancelTask", task).Expect(t, 200, "CANCELED")
		}
	})
}

func TestTaskOutlivesAGRPCDeadline(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Isolated)
	arrived, release := a.Hold()
	ctx, cancel := context.WithTimeout(a2aclient.AttachServiceParams(t.Context(), a2aclient.ServiceParams{"X-API-Key": {AliceKey}}), time.Hour)
	go func() {
		<-arrived
		cancel() // as the client does at its deadline
	}()
	if _, err := GoClient(t, c.URL, Kind{SDK: "go", Version: p.V1, Binding: p.GRPC}).SendMessage(ctx, Message("hello")); err == nil || a.Last().Header["Grpc-Timeout"] != nil {
		t.Errorf("got %v, and the agent would give up after %q", err, a.Last().Header["Grpc-Timeout"])
	}
	release()
	Eventually(t, "the task to be listed", func() bool { return len(c.Listed()) == 1 })
}
