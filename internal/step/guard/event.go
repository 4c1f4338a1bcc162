package guard

import (
	"math"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds one reply in an inspection, and makes its edits.

// event is a reply that waits.
type event struct {
	Number int
	// State is the one that it gives its task, or 0.
	State view.State
	// Data is a copy of the message, once that has had to wait.
	Data []byte
	// Edits holds the spans of each text, by its position among those of the message. Twins holds the texts
	// that are copies of others, and are edited as those are.
	Edits map[int][]span
	Twins map[int]int
	// Chunks are the positions of the texts that belong to runs, in their order.
	Chunks []int
	// NeedsAsking says that the services have yet to see its texts, and IsRest that it only stands for a tail.
	NeedsAsking, IsRest bool
	// HasPassed says that its reply has gone on unchanged, under report_only.
	HasPassed bool
	Refusal   *refusal

	// reply has no message if it is a comment, or a rest that has yet to be written.
	reply upstream.Reply
	// rest holds the message of a rest.
	rest buffer.Buffer
	// isBorrowed says that reply is valid only for now.
	isBorrowed bool
	// spans counts those in Edits.
	spans int
}

func (e *event) addEdits(position int, spans []span) {
	if len(spans) == 0 {
		return
	}
	if e.Edits == nil {
		e.Edits = map[int][]span{}
	}
	e.Edits[position], e.spans = merged(append(e.Edits[position], spans...)), e.spans+len(spans)
}

// edit makes the edits of an event in a view of its message.
func (e *event) edit(message *view.Message, held *buffer.Reservation) error {
	position := -1
	return message.EditTexts(held, func(text view.Text) ([]byte, error) {
		position++
		original, isTwin := e.Twins[position]
		if !isTwin {
			original = position
		}
		if spans := e.Edits[original]; spans != nil {
			return redacted(text.Content, spans), nil
		}
		return nil, nil
	})
}

// withEdits gives a function the event's reply with its edits. One that is refused has none.
func (in *inspection) withEdits(e *event, use func(upstream.Reply) *protocol.Error) *protocol.Error {
	if len(e.Edits) == 0 || e.Refusal != nil || e.IsRest {
		return use(e.reply)
	}
	message, held := e.reply.Message.With(e.reply.Message.Bytes()), in.memory.Reservation(in.side)
	defer message.Release()
	defer held.Release()
	out := in.memory.Buffer(in.side, math.MaxInt) // The steps that take it have their own limits.
	defer out.Release()
	err := e.edit(message, &held)
	if err == nil {
		err = out.Append(message.EditedSize(), message.AppendEdited)
	}
	if err != nil {
		return in.failure(err)
	}
	reply := e.reply
	reply.Message, reply.IsMade = message.With(out.Bytes()), true
	message.Release()
	held.Release()
	return use(reply)
}
