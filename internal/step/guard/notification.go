package guard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Notifications is the step that guards one of a hook's notifications. The agent would not send a refused one
// again, so the client gets one with only the task's state instead.
type Notifications struct {
	Checks
	Next upstream.Upstream
	// State is what the hook's earlier notifications have left. Do replaces it, and sets Due to when it should
	// be called again without a notification, or to the zero time. Both are nil if each notification stands alone.
	State *[]byte
	Due   *time.Time
	// IsOver says that the task's end has overtaken this notification, so that no other will follow.
	IsOver bool
}

// hookState is what is stored between two callbacks.
type hookState struct {
	state
	TaskID, ContextID string
}

// Do implements [upstream.Upstream].
func (s *Notifications) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	n := &notified{Receiver: to, request: request}
	n.in = s.inspection(request.HTTP.Context(), request.Memory, buffer.Response, n.pass)
	defer n.in.release()
	if s.State != nil {
		if err := n.load(*s.State); err != nil {
			return upstream.ResponseError(err)
		}
	}
	if err := s.Next.Do(request, n); err != nil {
		return err
	}
	finish := func() *protocol.Error { return n.in.advance(time.Now()) }
	if s.IsOver {
		finish = func() *protocol.Error { return n.in.end(true) }
	}
	if err := finish(); err != nil {
		return err
	}
	s.Report(n.in.findings)
	if s.State == nil {
		return nil
	}
	*s.State, *s.Due = nil, n.in.due()
	if len(n.in.Runs)+len(n.in.Waiting) > 0 {
		*s.State, _ = json.Marshal(hookState{n.in.state, n.about.taskID, n.about.contextID}) // It is plain data.
	}
	return nil
}

type notified struct {
	upstream.Receiver
	request *upstream.Request
	in      *inspection
	about   subject
}

func (n *notified) load(encoded []byte) error {
	n.in.call = n.request.Call
	if len(encoded) == 0 {
		return nil
	}
	var stored hookState
	if json.Unmarshal(encoded, &stored) != nil { // whose error could quote a text
		return fmt.Errorf("the %d bytes that guards have stored for the hook are damaged", len(encoded))
	}
	n.in.state, n.about = stored.state, subject{stored.TaskID, stored.ContextID}
	for _, e := range n.in.Waiting {
		if !e.IsRest {
			e.reply = upstream.Reply{Message: n.request.Call.Response(e.Data), IsMade: true}
		}
	}
	return n.in.forget()
}

func (n *notified) Receive(reply upstream.Reply) *protocol.Error {
	if event := reply.Message.Event(); event.Kind != view.UnknownEvent {
		n.about = subject{cmp.Or(event.TaskID(), n.about.taskID), cmp.Or(event.ContextID(), n.about.contextID)}
	}
	inspect := n.in.take
	if n.in.call == nil {
		inspect = n.in.takeAlone
	}
	if !n.in.ReportsOnly {
		return inspect(reply)
	}
	if inspect(reply) != nil { // It has only failed to report, and begins anew.
		n.in.state, n.in.lacksMemory = state{}, nil
	}
	return n.Receiver.Receive(reply)
}

func (n *notified) pass(reply upstream.Reply, why *refusal) *protocol.Error {
	if why == nil {
		return n.Receiver.Receive(reply)
	}
	form, event := n.request.Call.Form(), view.Event{}
	if reply.Message != nil {
		form, event = reply.Message.Form, reply.Message.Event()
	}
	out := n.request.Memory.Buffer(buffer.Response, n.request.MaxMessage)
	defer out.Release()
	w := view.NewWriter(form, &out)
	about := subject{cmp.Or(n.about.taskID, n.request.Call.TaskID), n.about.contextID}
	n.in.OnWithheld(why.ofResponse(n.request.Call, about))
	writeStandIn(w, event, about, why)
	if err := w.Close(); err != nil {
		return upstream.ResponseError(err)
	}
	return n.Receiver.Receive(upstream.Reply{Message: view.Response(form, view.EventResult, out.Bytes()), IsMade: true})
}
