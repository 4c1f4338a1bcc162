package bridge_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func (a *agent) grpcSend(t *testing.T, parts ...*a2apb.Part) *client {
	t.Helper()
	encoded, err := proto.Marshal(&a2apb.SendMessageRequest{Message: &a2apb.Message{MessageId: "m", Parts: parts}})
	testkit.Must(t, err)
	return a.call(t, "POST /lf.a2a.v1.A2AService/SendMessage", string(wire.Frame(encoded)))
}

func (c *client) parts(t *testing.T) []*a2apb.Part {
	t.Helper()
	if c.err != nil {
		t.Fatalf("%v: %v", c.err, c.err.Cause)
	}
	var response a2apb.SendMessageResponse
	testkit.Must(t, proto.Unmarshal([]byte(c.results[0]), &response))
	return response.GetMessage().GetParts()
}

func dataPart(value *structpb.Value) *a2apb.Part {
	return &a2apb.Part{Content: &a2apb.Part_Data{Data: value}}
}

func nulls(n int) *a2apb.Part {
	return dataPart(structpb.NewListValue(&structpb.ListValue{Values: slices.Repeat([]*structpb.Value{structpb.NewNullValue()}, n)}))
}

func TestGRPCCarriesNullAndHalfAnEmoji(t *testing.T) {
	a := agent1(result(`{"message":` + message1(`{"data":null},{"text":"\ud83d\ude00 \ud83d"}`) + `}`))
	parts := a.grpcSend(t, dataPart(structpb.NewNullValue())).parts(t)
	if !strings.Contains(a.got[0], `{"data":null}`) || !proto.Equal(parts[0], dataPart(structpb.NewNullValue())) || parts[1].GetText() != "😀 \ufffd" {
		t.Errorf("the agent got %s, and the client %v", a.got, parts)
	}
}

func TestGRPCLimitsValues(t *testing.T) {
	list := func(n int) string {
		return result(`{"message":` + message1(`{"data":[`+strings.Repeat(`null,`, n-1)+`null]}`) + `}`)
	}
	if got := agent1(list(99_000)).grpcSend(t, nulls(99_000)).parts(t); !proto.Equal(got[0], nulls(99_000)) {
		t.Error("the list has changed")
	}
	agent1(list(100_001)).grpcSend(t).expectError(t, p.InvalidAgentResponse, "more than 100000 values")

	a := agent1()
	a.grpcSend(t, nulls(100_001)).expectError(t, p.TooLarge, "more than 100000 values")
	a.grpcSend(t, slices.Repeat([]*a2apb.Part{nulls(0)}, 100_001)...).expectError(t, p.TooLarge, "more than 100000 values")
	a.grpcSend(t, dataPart(structpb.NewNumberValue(math.Inf(1)))).expectError(t, p.InvalidParams, "not finite")
	// Each of these bytes takes six in JSON.
	a.grpcSend(t, &a2apb.Part{Content: &a2apb.Part_Text{Text: strings.Repeat("\x01", 15*mib)}}).expectError(t, p.TooLarge, "more memory")
	if a.got != nil {
		t.Error("a refused request reached the agent")
	}
}

func TestGRPCCarriesTheLargestFile(t *testing.T) {
	const size = 16*mib - 1024
	file := strings.Repeat("AAAA", size/3)
	a := agent03(result(message03(`{"kind":"file","file":{"bytes":"` + file + `"}}`)))
	parts := a.grpcSend(t, &a2apb.Part{Content: &a2apb.Part_Raw{Raw: make([]byte, size)}}).parts(t)
	if len(parts[0].GetRaw()) != size || !strings.Contains(a.got[0], `"`+file+`"`) {
		t.Errorf("the agent got %d bytes, and the client a file of %d", len(a.got[0]), len(parts[0].GetRaw()))
	}
}
