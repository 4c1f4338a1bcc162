package list

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// candidate is what a list knows of a task without having it.
type candidate struct {
	id, contextID string
	state         view.State
	updated       time.Time
	replica       replica.Replica
	missing       store.Absence
}

func candidateOf(task ledger.Indexed) candidate {
	return candidate{id: task.ID, contextID: task.Text, state: task.State, updated: task.Updated, replica: task.Replica, missing: task.Missing}
}

// newestFirst is the order of a list.
func newestFirst(a, b candidate) int {
	if order := b.updated.Compare(a.updated); order != 0 {
		return order
	}
	return strings.Compare(b.id, a.id)
}

// likeliestToChange puts running tasks before those that wait for their client.
func likeliestToChange(a, b candidate) int {
	switch {
	case view.Settled(a.state) == view.Settled(b.state):
		return newestFirst(a, b)
	case view.Settled(b.state):
		return -1
	}
	return 1
}

func longestUnasked(a, b candidate) int {
	return cmp.Or(cmp.Compare(a.missing.Last, b.missing.Last), newestFirst(a, b))
}

// eagerSearch is how long each list asks again for a task that has gone missing.
const eagerSearch = time.Minute

// mayBeBack reports whether to ask again for a missing task. "Not found" is never final:
// it may come from a replica that stands in, or from an agent that has yet to store the
// task. The pause between two questions doubles, and a new config ends it.
func (c candidate) mayBeBack(configStarted time.Time) bool {
	first, last := time.UnixMilli(c.missing.First), time.UnixMilli(c.missing.Last)
	return time.Since(first) < eagerSearch || last.Before(configStarted) || time.Since(last) >= last.Sub(first)
}

// best keeps the first so many candidates in an order, however many it is given.
type best struct {
	order func(a, b candidate) int
	limit int
	// overflow, unless it is nil, is given each candidate that is not kept.
	overflow func(candidate)
	kept     []candidate
}

func (b *best) add(c candidate) {
	b.kept = append(b.kept, c)
	if len(b.kept) == 2*b.limit {
		b.sorted()
	}
}

func (b *best) sorted() []candidate {
	slices.SortFunc(b.kept, b.order)
	limit := min(len(b.kept), b.limit)
	if b.overflow != nil {
		for _, c := range b.kept[limit:] {
			b.overflow(c)
		}
	}
	b.kept = b.kept[:limit]
	return b.kept
}

// tokenAfter returns a page token, which is only the position of one of the caller's
// own tasks.
func tokenAfter(c candidate) string {
	return base64.RawURLEncoding.EncodeToString([]byte(c.updated.UTC().Format(time.RFC3339Nano) + " " + c.id))
}

// parseToken returns nil for the empty token.
func parseToken(token string) (_ *candidate, valid bool) {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if token == "" || err != nil {
		return nil, err == nil
	}
	text, id, valid := strings.Cut(string(decoded), " ")
	updated, err := time.Parse(time.RFC3339Nano, text)
	return &candidate{id: id, updated: updated}, valid && err == nil
}
