package push

import (
	"bytes"
	"context"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file joins the chunks of an artifact in a queue that is filling up. An agent may stream words
// faster than a healthy endpoint takes them, and no chunk supersedes another.

const (
	// joinFrom is how many notifications have to wait.
	joinFrom = 100
	// maxJoined is small, as the whole notification is written again for each chunk.
	maxJoined = 64 << 10
)

// predecessor returns the entry that a new chunk continues, if the two are to become one. That is never the
// first, whose try may be under way.
func (q *queue) predecessor(chunk entry, most bound) (entry, bool) {
	if chunk.Kind != chunkKind || len(q.Waiting) < min(most.entries, joinFrom) {
		return entry{}, false
	}
	for _, e := range slices.Backward(q.Waiting[1:]) {
		if e.Kind == taskKind || e.Settles { // A client has to get these after all that came before.
			break
		} else if e.Artifact == chunk.Artifact {
			return e, e.Version == chunk.Version && e.Size+chunk.Size <= maxJoined
		}
	}
	return entry{}, false
}

// join returns one update with the parts of a waiting one and of a chunk, or nil if that would lose anything.
func (r *Relay) join(ctx context.Context, q *queue, earlier entry, chunk *view.Message, memory *buffer.Account) *view.Message {
	records, err := r.vault.Lookup(ctx, q.bodyKeys(earlier)...)
	if err != nil || checkLabel(records[0], bodyLabel) != nil {
		return nil
	}
	waiting := view.Response(chunk.Form, view.EventResult, records[0].Content)
	defer waiting.Release()
	first, next := waiting.Event(), chunk.Event()
	if !next.Get("append").Bool(false) || !saysTheSame(first.Value, next.Value, "append", "lastChunk", "artifact") ||
		!saysTheSame(first.Get("artifact"), next.Get("artifact"), "parts") {
		return nil
	}
	out := memory.Buffer(buffer.Response, r.MaxSize)
	defer out.Release()
	joined, err := r.write(chunk.Form, waiting, &out, func(w *view.Writer) {
		w.Event(view.ArtifactEvent, func() {
			for _, name := range [...]string{"taskId", "contextId", "append", "metadata"} {
				w.Copy(name, first.Get(name))
			}
			w.Copy("lastChunk", next.Get("lastChunk"))
			w.Object("artifact", func() { writeAppended(w, first.Get("artifact"), next.Get("artifact")) })
			w.CopyUnknown(first.Value)
		})
	})
	if err != nil {
		return nil
	}
	return joined.With(bytes.Clone(joined.Bytes())) // which maxJoined keeps small
}

// saysTheSame reports whether an object has no member, apart from some, that an earlier one lacks or has otherwise.
func saysTheSame(earlier, later view.Value, except ...string) bool {
	said := map[string][]byte{}
	for name, value := range earlier.Members() {
		said[name] = value.Raw()
	}
	for name, value := range later.Members() {
		if !slices.Contains(except, name) && !bytes.Equal(said[name], value.Raw()) {
			return false
		}
	}
	return true
}
