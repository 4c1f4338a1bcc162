package guard

import (
	"bytes"
	"cmp"
	"math"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/google/uuid"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file writes the messages that a guard adds: the rest of a text, and what stands in for a refused task.

// notePatterns gives each run that a message has lost its tail to an event for that tail. The parts
// count through the whole message.
func (in *inspection) notePatterns(message *view.Message, cut map[int]*run) error {
	l, err := layOut(message, false, in.grow)
	index := 0
	for _, h := range l {
		for part := range h.Get("parts").Elements() {
			if r := cut[index]; r != nil && err == nil {
				out := in.memory.Buffer(in.side, math.MaxInt)
				_, err = in.call.WriteResult(&out, func(w *view.Writer) { in.writeChunk(w, h, part.Part(), []byte("?")) })
				r.Pattern = bytes.Clone(out.Bytes())
				out.Release()
			}
			index++
		}
	}
	return cmp.Or(err, message.Err())
}

// writeRest gives an event the message with a tail that was cut off, unless nothing is left of that.
func (in *inspection) writeRest(e *event, r *run, tail []byte, found []span) error {
	text := redacted(tail, found)
	if len(text) == 0 || r.Pattern == nil {
		return nil
	}
	pattern := in.call.Response(r.Pattern)
	defer pattern.Release()
	l, err := layOut(pattern, false, in.grow)
	if err != nil || len(l) == 0 {
		return cmp.Or(err, pattern.Err())
	}
	for part := range pattern.Parts() {
		var message *view.Message
		message, err = in.call.WriteResult(&e.rest, func(w *view.Writer) { in.writeChunk(w, l[0], part, text) })
		e.reply = upstream.Reply{Message: message, IsMade: true}
	}
	return err
}

// writeChunk writes an update that goes on with a part of a message or an artifact.
func (in *inspection) writeChunk(w *view.Writer, h holder, part view.Part, content []byte) {
	part.Content = view.Literal(content)
	writeIDs := func() {
		w.Text("taskId", h.event.TaskID())
		w.Text("contextId", h.event.ContextID())
	}
	writePart := func() { w.List("parts", func() { w.Part(part) }) }
	if h.isArtifact {
		w.Event(view.ArtifactEvent, func() {
			writeIDs()
			w.Bool("append", true)
			w.Object("artifact", func() {
				w.Copy("artifactId", h.Get("artifactId"))
				w.Copy("name", h.Get("name"))
				writePart()
			})
		})
		return
	}
	w.Event(view.StatusEvent, func() {
		writeIDs()
		w.Bool("final", false)
		w.Object("status", func() {
			w.Enum("state", int32(cmp.Or(in.State, view.Working)))
			w.Object("message", func() {
				w.Text("messageId", uuid.NewString())
				writeIDs()
				w.Enum("role", int32(a2apb.Role_ROLE_AGENT))
				writePart()
			})
		})
	})
}

func (r *refusal) note() string { return "withheld by the guard " + r.Guard + ", as " + r.why() }

// writeSummary writes the members of a task or a status update with nothing but its ids and its state.
func writeSummary(w *view.Writer, about subject, status view.Status, why *refusal) {
	w.Text("id", about.taskID)
	w.Text("taskId", about.taskID)
	w.Text("contextId", about.contextID)
	w.Object("status", func() {
		w.Enum("state", int32(cmp.Or(status.State, view.Working)))
		w.Time("timestamp", status.Updated)
	})
	w.Copy("metadata", view.Incomplete(why.note()))
}

// writeStandIn writes a notification that tells of a refused one.
func writeStandIn(w *view.Writer, event view.Event, about subject, why *refusal) {
	switch {
	case event.Kind == view.TaskEvent:
		w.Event(view.TaskEvent, func() { writeSummary(w, about, event.Status(), why) })
	case event.Kind != view.MessageEvent:
		w.Event(view.StatusEvent, func() { writeSummary(w, about, event.Status(), why) })
	default:
		w.Event(view.MessageEvent, func() {
			for _, name := range [...]string{"messageId", "taskId", "contextId", "role"} {
				w.Copy(name, event.Get(name))
			}
			w.List("parts", func() { w.Part(view.Part{Kind: view.TextPart, Content: view.Literal([]byte(marker(why.note())))}) })
			w.Copy("metadata", view.Incomplete(why.note()))
		})
	}
}
