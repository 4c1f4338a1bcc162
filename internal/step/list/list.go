// Package list answers ListTasks (§3.1.4 of the A2A specification) with the caller's own tasks. It
// chooses a page from the caller's index, and then gets each task of that from the agent. Other
// callers' tasks play no part.
package list

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/step/list/backfill"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	// defaultPageSize is that of ListTasksRequest in a2a.proto.
	defaultPageSize = 50
	// maxListRequest limits a request's body, and maxListHeader its header and query,
	// which go to the agent again with each task.
	maxListRequest = 32 << 10
	maxListHeader  = 64 << 10
	// maxUnsettled is the most unfinished tasks that one list asks the agent about.
	maxUnsettled = 1000
	// maxPassed is the most tasks that one list passes over, as they are gone or have moved.
	maxPassed = 1000
	// maxStillMissing is the most missing tasks that one list asks for again in vain.
	maxStillMissing = 100
	// candidateSize is about what a candidate with ids of the usual length takes.
	candidateSize = 320
)

// Step answers ListTasks.
type Step struct {
	Next   upstream.Upstream
	Ledger *ledger.Ledger
	// Searches holds the searches of package backfill that are under way.
	Searches *sync.Map
	// Anonymous says that the caller has brought no credential.
	Anonymous bool
	// MaxPage is the size past which a list takes no further task, and MaxTask that of
	// the largest task which it holds in full.
	MaxPage, MaxTask int
}

// listing is one ListTasks call.
type listing struct {
	*Step
	request *upstream.Request
	ctx     context.Context
	filter  view.ListFilter
	// after is the last task of the previous page, or nil.
	after *candidate

	// total counts the tasks that match, and ahead those of them that follow after.
	total, ahead   int
	newest, oldest best
	passed         int

	// findings holds what the agent has said of tasks, by their id.
	findings map[string]ledger.Finding
	// down holds the addresses of replicas that could not be reached.
	down []string
	// answered says that the agent has returned some task, and failure is its first
	// error for one.
	answered bool
	failure  *protocol.Error
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	l, refusal := s.newListing(request)
	if refusal != nil {
		return refusal
	}
	candidates, page := request.Memory.Reservation(buffer.Response), &page{memory: request.Memory.Reservation(buffer.Response)}
	defer candidates.Release()
	defer page.memory.Release()
	// All anonymous callers are one owner, so only an id keeps them apart.
	if s.Anonymous && l.filter.ContextID == "" {
		return l.deliver(page, to)
	}
	searcher := backfill.Searcher{Agent: s.Next, List: request, Ledger: s.Ledger, UnderWay: s.Searches}
	if refusal := searcher.CompleteIndex(); refusal != nil {
		return refusal
	}
	defer l.saveFindings()
	if refusal := l.findCandidates(&candidates); refusal != nil {
		return refusal
	}
	if refusal := l.fill(page); refusal != nil {
		return refusal
	}
	if l.failure != nil && !l.answered && l.after == nil { // the fault is the agent's, and not one task's
		return l.failure
	}
	return l.deliver(page, to)
}

func (s *Step) newListing(request *upstream.Request) (*listing, *protocol.Error) {
	headerSize := len(request.HTTP.URL.RawQuery)
	for name, values := range request.HTTP.Header {
		for _, value := range values {
			headerSize += len(name) + len(value)
		}
	}
	if request.Body.Len() > maxListRequest || headerSize > maxListHeader {
		return nil, protocol.Errorf(protocol.TooLarge, "a ListTasks request may have %d bytes of body, and %d of header and query", maxListRequest, maxListHeader)
	}
	params := request.Message.Body()
	filter := params.ListFilter()
	filter.PageSize = cmp.Or(filter.PageSize, defaultPageSize)
	after, valid := parseToken(filter.PageToken)
	if !valid {
		params.Get("pageToken").Fail("is not from an earlier page")
	}
	return &listing{
		Step: s, request: request, ctx: request.HTTP.Context(), filter: filter, after: after, findings: map[string]ledger.Finding{},
		newest: best{order: newestFirst, limit: view.MaxPageSize + maxPassed},
		oldest: best{order: func(a, b candidate) int { return newestFirst(b, a) }, limit: maxPassed},
	}, protocol.Invalid(request.Message.Err())
}

// saveFindings stores what the agent has said, so that later lists need not ask.
func (l *listing) saveFindings() {
	if refusal := l.Ledger.Note(context.WithoutCancel(l.ctx), l.findings, false); refusal != nil {
		l.Ledger.Log().Warn("what a list found out was not stored", zap.Error(refusal.Cause))
	}
}

// findCandidates goes through the caller's index. A task that has ended never changes,
// so the agent is asked only about the others.
func (l *listing) findCandidates(memory *buffer.Reservation) *protocol.Error {
	// Past the limit, a task is taken to be as it was last seen.
	unsettled := best{order: likeliestToChange, limit: maxUnsettled, overflow: l.consider}
	missing := best{order: longestUnasked, limit: maxUnsettled}
	refusal := l.Ledger.EachInTenant(l.ctx, func(tasks []ledger.Indexed) *protocol.Error {
		for _, task := range tasks {
			switch c := candidateOf(task); {
			case c.contextID != "" && !l.inContext(c):
			case c.missing != store.Absence{}:
				if c.mayBeBack(l.Ledger.Book().Started) {
					missing.add(c)
				}
			case view.Terminal(c.state):
				l.consider(c)
			default:
				unsettled.add(c)
			}
		}
		return upstream.ResponseError(memory.Resize(candidateSize * (len(unsettled.kept) + len(missing.kept) + len(l.newest.kept) + len(l.oldest.kept))))
	})
	if refusal != nil {
		return refusal
	}

	for _, c := range unsettled.sorted() {
		found, refusal := l.askAbout(&c)
		if refusal != nil {
			return refusal
		} else if found != gone {
			l.consider(c)
		}
	}
	inVain := 0
	for _, c := range missing.sorted() {
		found, refusal := l.askAbout(&c)
		if found == present {
			l.consider(c)
			continue
		}
		inVain++
		if refusal != nil || inVain == maxStillMissing {
			break
		}
	}
	return nil
}

func (l *listing) inContext(c candidate) bool {
	return l.filter.ContextID == "" || uuidtext.Same(c.contextID, l.filter.ContextID)
}

func (l *listing) matches(c candidate) bool {
	return l.inContext(c) && (l.filter.State == 0 || c.state == l.filter.State) && !c.updated.Before(l.filter.UpdatedAfter)
}

// consider counts a task that matches, and keeps it if it may be on the page.
func (l *listing) consider(c candidate) {
	if !l.matches(c) {
		return
	}
	l.total++
	if l.after == nil || newestFirst(*l.after, c) < 0 {
		l.ahead++
		l.newest.add(c)
		l.oldest.add(c)
	}
}

// strike takes back a task that was considered, and has turned out not to belong.
func (l *listing) strike() { l.total, l.ahead, l.passed = l.total-1, l.ahead-1, l.passed+1 }

// fill gets the newest candidates from the agent, for as long as they fit.
func (l *listing) fill(p *page) *protocol.Error {
	var last candidate
	for queue := l.newest.sorted(); len(queue) > 0 && len(p.tasks) < l.filter.PageSize && l.passed < maxPassed; {
		now := queue[0]
		task, refusal := l.get(&now, p)
		if refusal == errPageFull {
			break
		} else if refusal != nil {
			return refusal
		}
		last, queue = queue[0], queue[1:]
		if task == nil || !l.matches(now) {
			l.strike()
			continue
		}
		// The task may be older than the index said, and must come only once all the same.
		if place, _ := slices.BinarySearchFunc(queue, now, newestFirst); place > 0 {
			queue = slices.Insert(queue, place, now)
			l.passed++
			continue
		} else if newestFirst(last, now) < 0 {
			last = now
		}
		p.tasks, p.size = append(p.tasks, listedTask{task, now.updated}), p.size+len(task)
		l.ahead--
	}
	l.trimOldest()
	if l.ahead > 0 {
		p.nextToken = tokenAfter(last)
	}
	return nil
}

// trimOldest keeps the total true. Agents forget their oldest tasks first, and no page
// may ever reach those.
func (l *listing) trimOldest() {
	for _, c := range l.oldest.sorted() {
		if _, asked := l.findings[c.id]; asked || l.ahead == 0 || l.passed == maxPassed {
			return
		}
		if found, _ := l.askAbout(&c); found != gone { // the page does not depend on it
			return
		}
		l.strike()
	}
}
