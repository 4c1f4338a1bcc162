// Command agent is a small A2A agent built on a2a-go, for trying out the gateway. It
// repeats a message word by word, over JSON-RPC, HTTP+JSON and gRPC on one port, with
// streaming and push notifications. It has no security code at all.
package main

import (
	"context"
	"flag"
	"iter"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/push"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
	"google.golang.org/grpc"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9000", "the address to listen on")
	skill := flag.String("skill", "", "the name of a further skill for the card to list")
	flag.Parse()
	published := card(*address)
	if *skill != "" {
		published.Skills = append(published.Skills, a2a.AgentSkill{ID: "extra", Name: *skill, Description: *skill, Tags: []string{"demo"}})
	}

	everyone := func(context.Context) (string, error) { return "everyone", nil }
	handler := a2asrv.NewHandler(parrot{},
		a2asrv.WithTaskStore(taskstore.NewInMemory(&taskstore.InMemoryStoreConfig{Authenticator: everyone})),
		a2asrv.WithPushNotifications(push.NewInMemoryStore(), push.NewHTTPPushSender(nil)))
	grpcServer := grpc.NewServer()
	a2agrpc.NewHandler(handler).RegisterWith(grpcServer)

	mux := http.NewServeMux()
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(published))
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(handler))
	mux.Handle("/rest/", http.StripPrefix("/rest", a2asrv.NewRESTHandler(handler)))
	mux.Handle("/lf.a2a.v1.A2AService/", grpcServer)

	server := &http.Server{Addr: *address, Handler: mux, ReadHeaderTimeout: 10 * time.Second, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(server.ListenAndServe())
}

func card(address string) *a2a.AgentCard {
	return &a2a.AgentCard{
		Name:        "Parrot",
		Description: "Says your message back, word by word.",
		Version:     "1.0.0",
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface("http://"+address+"/rpc", a2a.TransportProtocolJSONRPC),
			a2a.NewAgentInterface("http://"+address+"/rest", a2a.TransportProtocolHTTPJSON),
			a2a.NewAgentInterface(address, a2a.TransportProtocolGRPC),
		},
		Capabilities:       a2a.AgentCapabilities{Streaming: true, PushNotifications: true},
		DefaultInputModes:  []string{"text/plain"},
		DefaultOutputModes: []string{"text/plain"},
		Skills:             []a2a.AgentSkill{{ID: "repeat", Name: "Repeat", Description: "Repeats text.", Tags: []string{"demo"}, Examples: []string{"hello gateway"}}},
	}
}

type parrot struct{}

func (parrot) Execute(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	words := []string{"You", "said:"}
	if caller, ok := task.ServiceParams.Get("X-A2A-Caller"); ok { // set by the gateway
		words[0] = caller[0]
	}
	for _, part := range task.Message.Parts {
		words = append(words, strings.Fields(part.Text())...)
	}

	return func(yield func(a2a.Event, error) bool) {
		if task.StoredTask == nil && !yield(a2a.NewSubmittedTask(task, task.Message), nil) {
			return
		}
		first := a2a.NewArtifactEvent(task, a2a.NewTextPart(words[0]))
		if !yield(first, nil) {
			return
		}
		for _, word := range words[1:] {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
			if !yield(a2a.NewArtifactUpdateEvent(task, first.Artifact.ID, a2a.NewTextPart(" "+word)), nil) {
				return
			}
		}
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
	}
}

func (parrot) Cancel(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCanceled, nil), nil)
	}
}
