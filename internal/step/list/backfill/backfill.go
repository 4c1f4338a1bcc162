// Package backfill brings tasks of ownership format 1 into their owner's index. That format stored only
// the hash of each id, so the agent's own list is searched, once for each caller that has such
// records. The search runs as that caller, because the agent may show each caller another list.
package backfill

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	// pagesPerCall is how far one list searches before it tells its client to come back.
	pagesPerCall = 1000
	// maxSearchPages ends the search of a list that has no end.
	maxSearchPages = 100_000
	// searchPause is how long a search rests before it tries a task that was too large again.
	searchPause = time.Minute
)

// search is how far a search has got. It is stored as JSON.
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

// Searcher searches on behalf of one ListTasks call.
type Searcher struct {
	Agent  upstream.Upstream
	List   *upstream.Request
	Ledger *ledger.Ledger
	// UnderWay holds the agent's searches that are running.
	UnderWay *sync.Map
}

// CompleteIndex makes sure that the caller's index has its tasks of format 1.
func (l *Searcher) CompleteIndex() *protocol.Error {
	inheritances, refusal := l.Ledger.Inheritances(l.List.HTTP.Context())
	book := l.Ledger.Book()
	for _, inheritance := range inheritances {
		var s search
		if json.Unmarshal([]byte(inheritance.Progress), &s) != nil || book.Replicated && !s.Routed {
			s = search{}
		}
		if s.Complete || time.Since(s.PausedAt) < searchPause && s.PausedAt.After(book.Started) {
			continue
		}
		// The caller's other lists wait for this search, and do not repeat it.
		ended := make(chan struct{})
		if other, busy := l.UnderWay.LoadOrStore(inheritance.Key, ended); busy {
			select {
			case <-other.(chan struct{}):
				return l.CompleteIndex()
			case <-l.List.HTTP.Context().Done():
				return ledger.StillIndexing()
			}
		}
		if refusal := l.searchAndSave(inheritance, &s, ended); refusal != nil {
			return refusal
		}
	}
	return refusal
}

func (l *Searcher) searchAndSave(inheritance ledger.Inheritance, s *search, ended chan struct{}) *protocol.Error {
	defer func() {
		s.Routed = l.Ledger.Book().Replicated
		encoded, _ := json.Marshal(s) // a token that is no UTF-8 makes the search begin anew
		l.Ledger.SaveProgress(context.WithoutCancel(l.List.HTTP.Context()), inheritance, string(encoded))
		l.UnderWay.Delete(inheritance.Key)
		close(ended)
	}()
	return l.search(s)
}

// search reads on in the agent's list, on one replica after the other. If the agent
// cannot go on for now, the caller gets the tasks that are known, and its next list
// tries again.
func (l *Searcher) search(s *search) *protocol.Error {
	size, restarted := view.MaxPageSize, false
	for range pagesPerCall {
		route := l.Ledger.RouteTo(replica.Replica{Address: s.Address, Position: s.Position}, s.Finished...)
		next, refusal := l.searchPage(view.ListFilter{PageToken: s.Token, PageSize: size}, route)
		chosen, tooLarge := route.Chosen(), refusal.CausedBy(buffer.ErrTooLarge)
		switch {
		case refusal != nil && l.List.HTTP.Context().Err() != nil:
			return ledger.StillIndexing()
		case slices.Contains(s.Finished, chosen.Address), len(s.Finished) > 0 && refusal.CausedBy(upstream.ErrNotSent):
			return nil // the remaining replicas are down
		case s.Token != "" && (route.Diverted() || refusal != nil && refusal.Reason == protocol.InvalidParams):
			*s = search{Finished: s.Finished} // the token is another replica's, or has expired
			restarted = !restarted
			if restarted {
				continue
			}
			return nil
		case tooLarge && size > 1:
			size /= 10
			continue
		case refusal == nil && next != "" && next != s.Token && s.Pages < maxSearchPages:
			*s = search{Finished: s.Finished, Address: chosen.Address, Position: chosen.Position, Token: next, Pages: s.Pages + 1}
			size = min(10*size, view.MaxPageSize)
			continue
		case refusal == nil && next == "", refusal != nil && (refusal.Reason == protocol.MethodNotFound || refusal.Reason == protocol.UnsupportedOperation):
		case refusal == nil:
			l.Ledger.Log().Error("the agent's list has no end, so some tasks from format version 1 are listed only after their next use", zap.String("event", "agents_list_endless"))
		case refusal.Reason == protocol.AgentUnavailable || refusal.Reason == protocol.Unavailable || refusal.Reason == protocol.RateLimited:
			// The agent's own error could quote its page token, which is not the caller's.
			return protocol.Errorf(refusal.Reason, "the list cannot be made right now").Because(refusal.ForLog()).Retry(refusal.RetryAfter, "try again shortly")
		default:
			if tooLarge {
				s.PausedAt = time.Now()
			}
			l.Ledger.Log().Warn("the agent's list cannot be read, so tasks from format version 1 may be missing from a list", zap.String("event", "agents_list_unreadable"), zap.Error(refusal.ForLog()))
			return nil
		}
		*s = search{Finished: append(s.Finished, chosen.Address)}
		s.Complete = route.AllAmong(s.Finished)
		if s.Complete {
			return nil
		}
	}
	return ledger.StillIndexing()
}

// searchPage lists the caller's tasks on one page of the agent's, and returns the token
// of the next.
func (l *Searcher) searchPage(filter view.ListFilter, route *replica.Route) (next string, _ *protocol.Error) {
	request, refusal := l.List.Derive(protocol.Outgoing{Operation: protocol.ListTasks, Params: func(w *view.Writer) { w.ListFilter(filter) }})
	if refusal != nil {
		return "", refusal
	}
	request.Route = route
	// One huge task must not hide all that follow it. In JSON, the outline of its page has
	// the next token.
	skipped := false
	if filter.PageSize == 1 && request.Call.Binding != protocol.GRPC {
		request.OnOutline = func(page *view.Message) {
			next = page.Body().Get("nextPageToken").Text()
			skipped = page.Body().Given() && page.Err() == nil
		}
	}
	refusal = upstream.Ask(l.Agent, request, func(page *view.Message) *protocol.Error {
		next = page.Body().Get("nextPageToken").Text()
		findings := map[string]ledger.Finding{}
		for listed := range page.Body().Get("tasks").Elements() {
			task := view.Event{Kind: view.TaskEvent, Value: listed}
			findings[task.TaskID()] = ledger.Finding{ContextID: task.ContextID(), Status: task.Status(), Route: route}
			if len(findings) == view.MaxPageSize { // some agents ignore the size
				if refusal := l.Ledger.Note(l.List.HTTP.Context(), findings, true); refusal != nil {
					return refusal
				}
				clear(findings)
			}
		}
		return l.Ledger.Note(l.List.HTTP.Context(), findings, true)
	})
	if refusal != nil && (!skipped || !refusal.CausedBy(buffer.ErrTooLarge)) {
		return "", refusal
	}
	return next, nil
}
