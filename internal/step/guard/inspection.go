package guard

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the queue of an inspection, and decides when a message leaves it.

const (
	// Past either of these bounds, what waits leaves as if the agent had paused.
	maxWaitingBytes, maxWaitingEvents = 256 << 10, 128
	// batchSize is how much text makes a call to a service due at once.
	batchSize = 4 << 10
	// maxRuns is how many artifacts can be streamed side by side.
	maxRuns = 32
)

// inspection is the guards' work on one message or one stream. It is not for concurrent use, and must be released.
type inspection struct {
	*Checks
	state
	ctx    context.Context
	memory *buffer.Account
	side   buffer.Side
	// call is the one whose responses these are. It is nil unless they are a stream.
	call *protocol.Call
	// leave is given each reply whose turn has come, with its edits, and its refusal or nil.
	leave func(upstream.Reply, *refusal) *protocol.Error

	// held covers size, which is what the state takes.
	held buffer.Reservation
	size int
	// lacksMemory is the first failure to charge that. No event leaves after it, as a search may have been cut short.
	lacksMemory error
	// isUrgent says that the services are to be asked without waiting for more text.
	isUrgent bool
	findings Findings
	// firstRefusal is that of the first event that has left with one.
	firstRefusal *refusal
}

// state is what outlasts a callback. Its JSON is a stored format.
type state struct {
	Waiting []*event
	Runs    []*run
	// Count numbers the events, from 1.
	Count int
	// LatestRun is the key of the run that has had text last.
	LatestRun string
	// State is the task's, as the events that have left have told it.
	State view.State
	// Unasked is how many bytes have come that no service has seen, and UnaskedSince when the first did.
	Unasked      int
	UnaskedSince time.Time
}

func (c *Checks) inspection(ctx context.Context, memory *buffer.Account, side buffer.Side, leave func(upstream.Reply, *refusal) *protocol.Error) *inspection {
	return &inspection{Checks: c, ctx: ctx, memory: memory, side: side, held: memory.Reservation(side), leave: leave}
}

func (in *inspection) release() { in.held.Release() }

// grow charges further memory.
func (in *inspection) grow(size int) error {
	in.size += size
	in.lacksMemory = cmp.Or(in.lacksMemory, in.held.Resize(in.size))
	return in.lacksMemory
}

func (in *inspection) failure(err error) *protocol.Error {
	if in.side == buffer.Request {
		return upstream.RequestError(err)
	}
	return upstream.ResponseError(err)
}

func (in *inspection) enqueue(e *event) *event {
	in.Count++
	e.Number, e.HasPassed = in.Count, in.ReportsOnly
	in.Waiting = append(in.Waiting, e)
	return e
}

// take puts a reply through the inspection, as far as it can go now.
func (in *inspection) take(reply upstream.Reply) *protocol.Error {
	if err := in.add(reply); err != nil {
		return in.failure(err)
	}
	return in.advance(time.Now())
}

// takeAlone is take for a message that no other follows.
func (in *inspection) takeAlone(reply upstream.Reply) *protocol.Error {
	if err := in.add(reply); err != nil {
		return in.failure(err)
	}
	return in.end(false)
}

// end lets all events leave. Unless the stream is whole, a tail that is likely to begin a value does not.
func (in *inspection) end(isWhole bool) *protocol.Error {
	for _, r := range in.Runs {
		if isWhole {
			in.close(r)
		} else {
			in.abandon(r)
		}
	}
	in.isUrgent = true
	return in.advance(time.Now())
}

func (in *inspection) isFull() bool {
	size := 0
	for _, e := range in.Waiting {
		if e.reply.Message != nil {
			size += len(e.reply.Message.Bytes())
		}
		size += len(e.reply.Wire)
	}
	return size > maxWaitingBytes || len(in.Waiting) > maxWaitingEvents
}

// holdingBack returns the run that the first event waits for, or nil.
func (in *inspection) holdingBack() *run {
	for _, r := range in.Runs {
		if r.holdsBack(in.Waiting[0], in.Guards.haveService()) {
			return r
		}
	}
	return nil
}

// due returns when advance has something to do, or the zero time if that takes another message.
func (in *inspection) due() (at time.Time) {
	if len(in.Waiting) == 0 {
		if r := in.keepingWholeTail(); r != nil {
			return r.Updated.Add(in.Timing.Patience)
		}
		return at
	}
	if in.Unasked > 0 {
		return in.UnaskedSince.Add(in.Timing.Batch)
	}
	if r := in.holdingBack(); r != nil {
		return r.Updated.Add(in.Timing.Pause)
	}
	return at
}

// keepingWholeTail returns a run that does, or nil.
func (in *inspection) keepingWholeTail() *run {
	if i := slices.IndexFunc(in.Runs, func(r *run) bool { return r.KeepsWholeTail }); i >= 0 {
		return in.Runs[i]
	}
	return nil
}

// advance lets all events leave whose texts are settled, and keeps a copy of the rest.
func (in *inspection) advance(now time.Time) *protocol.Error {
	if r := in.keepingWholeTail(); r != nil && !now.Before(r.Updated.Add(in.Timing.Patience)) {
		in.keepLikelyTail(r)
	}
	for len(in.Waiting) > 0 {
		isFull := in.isFull()
		if in.isUrgent || isFull || in.Unasked >= batchSize || in.Unasked > 0 && !now.Before(in.UnaskedSince.Add(in.Timing.Batch)) {
			if err := in.askServices(); err != nil {
				return in.failure(err)
			}
		}
		r := in.holdingBack()
		if r != nil && !r.IsPaused && !r.IsClosed && (isFull || !now.Before(r.Updated.Add(in.Timing.Pause))) {
			in.pause(r, r.Key == in.LatestRun)
			continue
		}
		if r != nil || in.Waiting[0].NeedsAsking {
			break
		}
		if err := in.letFirstLeave(); err != nil {
			return err
		}
	}
	in.isUrgent = false
	return in.failure(in.keepWaiting())
}

func (in *inspection) letFirstLeave() *protocol.Error {
	e := in.Waiting[0]
	in.Waiting[0], in.Waiting = nil, in.Waiting[1:]
	e.rest = in.memory.Buffer(in.side, math.MaxInt)
	defer e.rest.Release()
	cut := map[int]*run{} // the runs whose tails the event loses, by its parts
	for _, r := range in.Runs {
		if err := in.releasePieces(r, e, cut); err != nil {
			return in.failure(err)
		}
	}
	in.count(e)
	in.State, in.firstRefusal = cmp.Or(e.State, in.State), cmp.Or(in.firstRefusal, e.Refusal)
	if err := in.forget(); err != nil || e.HasPassed || e.IsRest && e.reply.Message == nil && e.Refusal == nil {
		return in.failure(err)
	}
	return in.withEdits(e, func(reply upstream.Reply) *protocol.Error {
		if e.Refusal == nil && len(cut) > 0 {
			if err := in.notePatterns(reply.Message, cut); err != nil {
				return in.failure(err)
			}
		}
		return in.leave(reply, e.Refusal)
	})
}

// count adds the findings of an event, and refuses it for the first that refuses.
func (in *inspection) count(e *event) {
	if e.Refusal != nil && e.Refusal.Kind != "" && !e.Refusal.IsCounted {
		in.findings.add(Finding{e.Refusal.Guard, e.Refusal.Kind, true}, 1)
	}
	if len(e.Edits) == 0 { // as for most
		return
	}
	for _, position := range slices.Sorted(maps.Keys(e.Edits)) {
		for _, s := range e.Edits[position] {
			if s.Finding.Kind != "" {
				in.findings.add(s.Finding, 1)
			}
			if s.Finding.Refuses && e.Refusal == nil {
				e.Refusal = &refusal{Guard: s.Finding.Guard, Kind: s.Finding.Kind}
			}
		}
	}
}

// forget drops what is no longer needed, and charges what is left.
func (in *inspection) forget() error {
	in.Runs = slices.DeleteFunc(in.Runs, func(r *run) bool { return r.IsClosed && len(r.Pieces) == 0 })
	in.size = 0
	for _, r := range in.Runs {
		r.trim()
		in.size += cap(r.Text) + len(r.Pattern) + (len(r.Found)+len(r.Pieces))*sizeOfSpan
	}
	for _, e := range in.Waiting {
		in.size += 2*len(e.Data) + e.spans*sizeOfSpan
	}
	return in.grow(0)
}

// keepWaiting copies the replies that are borrowed.
func (in *inspection) keepWaiting() error {
	for _, e := range in.Waiting {
		if !e.isBorrowed {
			continue
		}
		if message := e.reply.Message; message != nil {
			if err := in.grow(2 * len(message.Bytes())); err != nil {
				return err
			}
			e.Data = bytes.Clone(message.Bytes())
			e.reply.Message = message.With(e.Data)
		}
		e.reply.Wire, e.isBorrowed = bytes.Clone(e.reply.Wire), false
	}
	return nil
}
