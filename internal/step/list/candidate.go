package list

import (
	"context"
	"encoding/base64"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// candidate is what a list knows of a task without having it.
type candidate struct {
	// Position has the time of the task's status.
	store.Position
	// id is empty if the index has turned out to be wrong about the task.
	id, contextID string
	state         view.State
	replica       replica.Replica
}

// candidateSize is about what a candidate and its record take, without the ids.
const candidateSize = 400

func candidateOf(task ledger.Indexed) candidate {
	return candidate{Position: task.Position, id: task.TaskID, contextID: task.Text, state: task.State, replica: task.Replica}
}

// newestFirst is the order of a list.
func newestFirst(a, b candidate) int { return b.Compare(a.Position) }

// eagerSearch is how long each list asks again for a task that has gone missing.
const eagerSearch = time.Minute

// mayBeBack reports whether to ask again for a missing task. "Not found" is never final:
// it may come from an agent that has yet to store the task, or from a replica that does not have
// it. The pause between two questions doubles, and a new config ends it.
func mayBeBack(missing store.Absence, configStarted time.Time) bool {
	first, last := time.UnixMilli(missing.First), time.UnixMilli(missing.Last)
	return time.Since(first) < eagerSearch || last.Before(configStarted) || time.Since(last) >= last.Sub(first)
}

// queue holds the candidates that are yet to be listed, newest first. It reads the index only as
// far as it is asked.
type queue struct {
	cursor *ledger.Cursor
	// known are those that have been read or added. All that the cursor has left follow readUpTo, and
	// so may come before some of them.
	known    []candidate
	readUpTo *candidate
	isAtEnd  bool
}

func (q *queue) add(c candidate) {
	place, _ := slices.BinarySearchFunc(q.known, c, newestFirst)
	q.known = slices.Insert(q.known, place, c)
}

// peek returns the next n candidates, or all that are left.
func (q *queue) peek(ctx context.Context, n int) ([]candidate, *protocol.Error) {
	for !q.isAtEnd && n > 0 && (len(q.known) < n || q.readUpTo == nil || newestFirst(*q.readUpTo, q.known[n-1]) < 0) {
		// A page usually needs one more than it holds, to know whether another follows.
		wanted := max(n+1, maxAsks)
		tasks, refusal := q.cursor.Next(ctx, wanted)
		if refusal != nil {
			return nil, refusal
		}
		for _, task := range tasks {
			q.readUpTo = new(candidateOf(task))
			q.add(*q.readUpTo)
		}
		q.isAtEnd = len(tasks) < wanted
	}
	return q.known[:min(n, len(q.known))], nil
}

// drop removes the next candidate, which has been peeked at.
func (q *queue) drop() { q.known = q.known[1:] }

// tokenAfter returns a page token, which is only the position of one of the caller's own tasks.
func tokenAfter(position store.Position) string {
	return base64.RawURLEncoding.EncodeToString(position.At.UTC().AppendFormat(position.Key[:], time.RFC3339Nano))
}

// parseToken returns the zero position for the empty token.
func parseToken(token string) (_ store.Position, valid bool) {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(decoded) < len(store.Key{}) {
		return store.Position{}, token == ""
	}
	at, err := time.Parse(time.RFC3339Nano, string(decoded[len(store.Key{}):]))
	return store.Position{At: at, Key: store.Key(decoded)}, err == nil
}
