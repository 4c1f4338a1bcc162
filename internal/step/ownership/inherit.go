package ownership

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Format version 1 stored only the hash of each id. This file brings its tasks into the
// index, by searching the agent's own list once for each caller that has such records.
// The search runs as that caller, because the agent may show each caller another list.

const (
	// pagesPerCall is how far one list searches before it tells its client to come back.
	pagesPerCall = 1000
	// maxSearchPages ends the search of a list that has no end.
	maxSearchPages = 100_000
	// searchPause is how long a search rests before it tries a task that was too large again.
	searchPause = time.Minute
)

// search is how far a search has got. It is stored as JSON, in a record whose owner is
// the value that the caller's inheritance had when the search began.
type search struct {
	Complete bool `json:"complete,omitzero"`
	// PausedAt is when the search met a task that was too large to get past.
	PausedAt time.Time `json:"paused_at,omitzero"`
	// Routed says that the search could choose among the replicas.
	Routed bool `json:"routed,omitzero"`
	// Finished holds the addresses of the replicas whose lists have been read.
	Finished []string `json:"finished,omitempty"`
	// The rest says which page of which replica is next.
	Address  string `json:"address,omitempty"`
	Position int    `json:"position,omitzero"`
	Token    string `json:"token,omitempty"`
	Pages    int    `json:"pages,omitzero"`
}

// adoptInherited makes sure that the caller's index has its tasks of version 1.
func (l *listing) adoptInherited() *protocol.Error {
	ledger := l.Ledger
	if err := ledger.guard.Store.Migrated(l.ctx); err != nil {
		return storeFailed(err)
	}
	if _, refusal := ledger.read(l.ctx, nil); refusal != nil {
		return refusal
	}
	for _, owner := range ledger.owners {
		if refusal := l.adoptFor(owner); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (l *listing) adoptFor(owner store.Key) *protocol.Error {
	ledger := l.Ledger
	progress := ledger.subject(searchKind, string(owner[:]))
	for {
		records, refusal := ledger.read(l.ctx, []subject{{key: store.InheritanceKey(owner)}, progress})
		if refusal != nil || !records[0].Exists() {
			return refusal
		}
		inheritance := records[0].Record
		var s search
		if records[1].Owner != inheritance.Owner || json.Unmarshal([]byte(records[1].Text), &s) != nil || ledger.guard.Replicated && !s.Routed {
			s = search{}
		}
		if s.Complete || time.Since(s.PausedAt) < searchPause && s.PausedAt.After(ledger.guard.Started) {
			return nil
		}

		// The caller's other lists wait for this search, and do not repeat it.
		ended := make(chan struct{})
		if other, busy := ledger.guard.searches.LoadOrStore(progress.key, ended); busy {
			select {
			case <-other.(chan struct{}):
				continue
			case <-l.ctx.Done():
				return protocol.Unreachable(l.ctx.Err())
			}
		}
		return func() *protocol.Error {
			defer close(ended)
			defer ledger.guard.searches.Delete(progress.key)
			defer l.saveSearch(progress, inheritance, &s)
			return l.search(&s)
		}()
	}
}

func (l *listing) saveSearch(progress subject, inheritance store.Record, s *search) {
	s.Routed = l.Ledger.guard.Replicated
	encoded, _ := json.Marshal(s) // a token that is no UTF-8 makes the search begin anew
	// If the store fails, the next list repeats this part of the search.
	_ = l.Ledger.update(context.WithoutCancel(l.ctx), []subject{progress}, func(_ subject, record *store.Record) (need, *protocol.Error) {
		if record.Owner == inheritance.Owner && record.Text == string(encoded) {
			return unchanged, nil
		}
		record.Owner, record.Expires, record.Text = inheritance.Owner, inheritance.Expires, string(encoded)
		return useful, nil
	})
}

// search reads on in the agent's list, on one replica after the other. If the agent
// cannot go on for now, the caller gets the tasks that are known, and its next list
// tries again.
func (l *listing) search(s *search) *protocol.Error {
	size, restarted := protocol.MaxPageSize, false
	for range pagesPerCall {
		route := l.routeTo(replica.Replica{Address: s.Address, Position: s.Position})
		if route != nil {
			route.Avoid(s.Finished...)
		}
		next, refusal := l.searchPage(protocol.PageQuery{Token: s.Token, Size: size, NoHistory: true}, route)
		chosen, tooLarge := route.Chosen(), causedBy(refusal, buffer.ErrTooLarge)
		switch {
		case slices.Contains(s.Finished, chosen.Address), len(s.Finished) > 0 && causedBy(refusal, upstream.ErrNotSent):
			return nil // the remaining replicas are down
		case s.Token != "" && (route.Diverted() || refusal != nil && refusal.Reason == protocol.InvalidParams):
			*s = search{Finished: s.Finished} // the token is another replica's, or has expired
			if restarted = !restarted; restarted {
				continue
			}
			return nil
		case tooLarge && size > 1:
			size /= 10
			continue
		case refusal == nil && next != "" && next != s.Token && s.Pages < maxSearchPages:
			*s = search{Finished: s.Finished, Address: chosen.Address, Position: chosen.Position, Token: next, Pages: s.Pages + 1}
			size = min(10*size, protocol.MaxPageSize)
			continue
		case refusal == nil && next == "", refusal != nil && (refusal.Reason == protocol.MethodNotFound || refusal.Reason == protocol.UnsupportedOperation):
		case refusal == nil:
			l.Ledger.log().Error("the agent's list has no end, so some tasks from format version 1 are listed only after their next use")
		case refusal.Reason == protocol.AgentUnavailable || refusal.Reason == protocol.Unavailable || refusal.Reason == protocol.RateLimited:
			// The agent's own error could quote its page token, which is not the caller's.
			return protocol.Errorf(refusal.Reason, "the list cannot be made right now; try again shortly").Because(errors.Join(refusal, refusal.Cause)).Retry(refusal.RetryAfter)
		default:
			if tooLarge {
				s.PausedAt = time.Now()
			}
			l.Ledger.log().Warn("the agent's list cannot be read, so tasks from format version 1 may be missing from a list", zap.Error(errors.Join(refusal, refusal.Cause)))
			return nil
		}
		*s = search{Finished: append(s.Finished, chosen.Address)}
		if s.Complete = route.AllAmong(s.Finished); s.Complete {
			return nil
		}
	}
	return protocol.Errorf(protocol.Unavailable, "this caller's older tasks are still being indexed; try again shortly").Retry(time.Second)
}

// searchPage lists the caller's tasks on one page of the agent's, and returns the token
// of the next.
func (l *listing) searchPage(query protocol.PageQuery, route *replica.Route) (next string, _ *protocol.Error) {
	r, body, err := l.call.PageRequest(l.template, l.wholeList, query)
	if err != nil {
		return "", protocol.Unreadable(err)
	}
	memory := l.memory.Reservation(buffer.Response)
	defer memory.Release()
	var page protocol.Page
	request, skipped := upstream.Request{Call: l.call, HTTP: r, Route: route}, false
	// One huge task must not hide all that follow it. In JSON, the outline of its page has
	// the next token.
	if query.Size == 1 && l.call.Binding != protocol.GRPC {
		request.OnOutline = func(outline []byte) {
			if result, err := l.call.Result(outline); err == nil {
				page, err = l.call.ReadPage(result)
				skipped = err == nil
			}
		}
	}
	refusal := l.ask(request, body, func(result []byte) *protocol.Error {
		err := memory.Resize(len(result))
		if err == nil {
			page, err = l.call.ReadPage(result)
		}
		return upstream.ResponseMemoryError(err)
	})
	if refusal != nil && (!skipped || !causedBy(refusal, buffer.ErrTooLarge)) {
		return "", refusal
	}

	ledger := l.Ledger
	for tasks := range slices.Chunk(page.Tasks, protocol.MaxPageSize) { // some agents ignore the size
		var subjects []subject
		byID := map[string]protocol.ListedTask{}
		for _, task := range tasks {
			subjects, byID[task.ID] = ledger.with(ledger.with(subjects, taskKind, task.ID), contextKind, task.ContextID), task
		}
		refusal := ledger.update(l.ctx, subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
			switch {
			case !ledger.owns(*record) || record.Listed:
				return unchanged, nil
			case s.kind == contextKind:
				return noteReplica(record, route, false), nil
			}
			adopt(record, byID[s.id], route)
			return essential, nil
		})
		if refusal != nil {
			return "", refusal
		}
	}
	return page.NextToken, nil
}
