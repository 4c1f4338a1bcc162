// Package audit keeps the record of who said what: one line of JSON for each message that enters or leaves.
//
// A [Trail] makes the entries of one call, and a [Log] writes those of all calls. A send waits until its
// entry has been written, so the agent gets nothing that is not on record. A response waits for nothing.
package audit

import (
	"cmp"
	"context"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Options are one agent's settings.
type Options struct {
	Log *Log
	// MaxText is the most bytes of one text that are recorded.
	MaxText int
	// HideKeys returns a text without the credentials that the config knows.
	HideKeys func(string) string
}

// Trail records one call. It is not for concurrent use.
type Trail struct {
	Options
	// Call is what all its entries say.
	Call Call
	// CallerID tells callers apart, and Token is the caller's bearer token or "".
	CallerID, Token string
	Memory          *buffer.Account

	request Outcome
}

func (t *Trail) begin(direction Direction, outcome Outcome) *draft {
	return &draft{Trail: t, entry: entry{Format: format, Time: now(), Call: t.Call, Direction: direction, Outcome: outcome}}
}

// outward returns the direction of what the agent says in this call.
func (t *Trail) outward() Direction {
	if t.Call.Operation == protocol.Notification {
		return Notification
	}
	return Response
}

// Request returns the outcome with which the call's send is on record, or "".
func (t *Trail) Request() Outcome { return t.request }

// Requests returns the step that records each send, and refuses one that cannot be recorded.
func (t *Trail) Requests(next upstream.Upstream) upstream.Upstream { return requests{t, next} }

type requests struct {
	*Trail
	next upstream.Upstream
}

func (s requests) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if !request.Call.Operation.Sends() {
		return s.next.Do(request, to)
	}
	if err := s.recordSend(request.HTTP.Context(), request.Message); err != nil {
		refusal := protocol.Unavailablef(err, "the gateway cannot keep its record right now, so the agent has not got this message")
		refusal.DidNotRun = true
		return refusal
	}
	return s.next.Do(request, to)
}

func (t *Trail) recordSend(ctx context.Context, message *view.Message) error {
	d := t.begin(Request, Passed)
	d.addRequest(message)
	if err := t.Log.writeNow(ctx, d.encode()); err != nil {
		return err
	}
	t.request = Passed
	d.remember()
	return nil
}

// MayKeepRefused reports whether the content of a refused send of a size is to be recorded.
func (t *Trail) MayKeepRefused(size int) bool {
	return t.Log.refusedBytes.AllowN(time.Now(), min(size, maxLine))
}

// Refused records a send that has not reached the agent. The message is nil if it may not be recorded.
func (t *Trail) Refused(message *view.Message, rule string, refusal *protocol.Error) {
	d := t.begin(Request, Refused)
	d.Error, t.request = d.describe(rule, refusal), Refused
	if message != nil {
		d.addRequest(message)
	}
	if t.Call.Caller == "" {
		var isKept bool
		d.OmittedRefusals, isKept = t.Log.admitAnonymous()
		if !isKept {
			return
		}
	}
	t.Log.offer(d.encode())
}

// Note records a request without its content.
func (t *Trail) Note(outcome Outcome) { t.Log.add(t.begin(Request, outcome).encode()) }

// Download records that a file has been asked for, by its path at the agent.
func (t *Trail) Download(path string) {
	d := t.begin(Response, Passed)
	d.Parts = []part{{Role: agentRole, Kind: fileKind, URL: d.hide(path)}}
	t.Log.add(d.encode())
}

// Failed records why a client has not got a response or a notification. The rule is empty unless one has refused that.
func (t *Trail) Failed(rule string, failure *protocol.Error) {
	d := t.begin(t.outward(), Failed)
	if rule != "" {
		d.Outcome = Refused
	}
	d.Error, d.TaskID = d.describe(rule, failure), cmp.Or(d.TaskID, failure.Metadata["taskId"])
	t.Log.add(d.encode())
}

// Record records a response or a notification. A page has an entry for each task with anything new, and at least one.
func (t *Trail) Record(message *view.Message) {
	own := message.With(message.Bytes()) // A fault that recording meets is no reason to refuse the message.
	defer own.Release()
	isPage, isRecorded := t.Call.Operation == protocol.ListTasks, false
	for event := range own.Events() {
		d := t.begin(t.outward(), Passed)
		d.addEvent(event)
		if !isPage { // so that an error in the stream names its task
			t.Call.TaskID, t.Call.ContextID = d.TaskID, d.ContextID
		}
		if !isPage || len(d.Parts) > 0 {
			isRecorded = true
			if t.Log.add(d.encode()) {
				d.remember()
			}
		}
	}
	if !isRecorded {
		t.Log.add(t.begin(t.outward(), Passed).encode())
	}
}

// Responses returns the step that records each message of a response, and the agent's errors.
func (t *Trail) Responses(next upstream.Upstream) upstream.Upstream { return responses{t, next} }

type responses struct {
	*Trail
	next upstream.Upstream
}

func (s responses) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	request.ReadsResponse = true
	r := &receiver{Receiver: to, trail: s.Trail}
	err := s.next.Do(request, r)
	if failure := cmp.Or(err, upstream.GRPCError(to.Header())); !r.hasFailed && failure.AgentReason() != "" {
		s.Failed("", failure)
	}
	return err
}

type receiver struct {
	upstream.Receiver
	trail     *Trail
	hasFailed bool
}

func (r *receiver) Receive(reply upstream.Reply) *protocol.Error {
	// Over HTTP+JSON, a result that also has a member "error" counts as a failure.
	if reply.Message != nil && (reply.Failure == nil || reply.Message.Err() == nil && reply.Message.Event().Kind == view.TaskEvent) {
		r.trail.Record(reply.Message)
	}
	if reply.Failure != nil {
		r.hasFailed = true
		r.trail.Failed("", reply.Failure)
	}
	return r.Receiver.Receive(reply)
}
