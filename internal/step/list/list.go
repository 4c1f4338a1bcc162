// Package list answers ListTasks (§3.1.4 of the A2A specification) with the caller's own tasks. It
// chooses a page from the caller's index, and then gets each task of that from the agent. Other
// callers' tasks play no part.
package list

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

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
	// maxPassed is the most tasks that one list passes over, as they are gone or have moved.
	maxPassed = 1000
	// maxStillMissing is the most missing tasks that one list asks for again in vain.
	maxStillMissing = 100
)

// Patience says how long a list waits for the agent.
type Patience struct {
	// Task is for one task. Refresh is for all that may have changed unseen, and List includes that.
	// A list may wait as long again for its turn.
	Task, Refresh, List time.Duration
}

// UsualPatience lets a list get past a replica that hangs before the Python SDK gives up, after five seconds.
var UsualPatience = Patience{Task: 3 * time.Second, Refresh: 4 * time.Second, List: 10 * time.Second}

// Step answers ListTasks.
type Step struct {
	Next   upstream.Upstream
	Ledger *ledger.Ledger
	Shared *Shared
	// QuotaKey is what a caller's lists are counted by.
	QuotaKey string
	// Anonymous says that the caller has brought no credential.
	Anonymous bool
	// MaxPage is the size past which a list takes no further task, and MaxTask that of
	// the largest task which it holds in full.
	MaxPage, MaxTask int
	Patience         Patience
}

// listing is one ListTasks call.
type listing struct {
	*Step
	request *upstream.Request
	ctx     context.Context
	filter  view.ListFilter
	heard   heard
	// asksMany says that the agent is being asked about several tasks at once.
	asksMany bool

	survey *ledger.Survey
	queue  queue
	// after is the position of the previous page's last task, or zero. last is how far this page has got.
	after, last store.Position
	// total counts the tasks that match, and passed those that have been passed over.
	total, passed int
	// listed holds the tasks on the page, and struck those that have turned out not to belong.
	listed, struck map[store.Key]bool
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
	if refusal := l.makePage(page, &candidates); refusal != nil {
		return refusal
	}
	return l.deliver(page, to)
}

// makePage does all but the delivery, for which a slow client must not keep the caller's other lists waiting.
func (l *listing) makePage(page *page, candidates *buffer.Reservation) *protocol.Error {
	endTurn, refusal := l.Shared.takeTurn(l.ctx, l.QuotaKey, l.Patience.List)
	if refusal != nil {
		return refusal
	}
	defer endTurn()
	if refusal := l.completeIndex(); refusal != nil {
		return refusal
	}
	ctx, stop := upstream.Within(l.ctx, l.Patience.List)
	defer stop()
	defer l.saveFindings()
	if refusal := l.findCandidates(ctx, candidates); refusal != nil {
		return refusal
	}
	if refusal := l.fill(ctx, page); refusal != nil {
		return refusal
	}
	if l.heard.failure != nil && !l.heard.answered && l.after.IsZero() { // the fault is the agent's, and not one task's
		return l.heard.failure
	}
	page.nextToken, refusal = l.nextToken(ctx)
	return refusal
}

// completeIndex makes sure that the caller's index has its tasks of earlier formats.
func (l *listing) completeIndex() *protocol.Error {
	ctx, stop := upstream.Within(l.ctx, l.Patience.List)
	defer stop()
	if refusal := l.Ledger.IndexEarlier(ctx); refusal != nil {
		return refusal
	}
	request := *l.request
	request.HTTP = request.HTTP.WithContext(ctx)
	searcher := backfill.Searcher{Agent: l.Next, List: &request, Ledger: l.Ledger, UnderWay: &l.Shared.searches}
	return searcher.CompleteIndex()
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
		Step: s, request: request, ctx: request.HTTP.Context(), filter: filter, after: after, last: after,
		heard: heard{findings: map[string]ledger.Finding{}}, listed: map[store.Key]bool{}, struck: map[store.Key]bool{},
	}, protocol.Invalid(request.Message.Err())
}

// saveFindings stores what the agent has said, so that later lists need not ask.
func (l *listing) saveFindings() {
	if refusal := l.Ledger.Note(context.WithoutCancel(l.ctx), l.heard.findings, false); refusal != nil {
		l.Ledger.Log().Warn("what a list found out was not stored", zap.String("event", "task_not_updated"), zap.Error(refusal.Cause))
	}
}

// findCandidates reads the caller's index, and asks the agent about the tasks that may have changed unseen.
func (l *listing) findCandidates(ctx context.Context, memory *buffer.Reservation) (refusal *protocol.Error) {
	l.survey, refusal = l.Ledger.Survey(l.ctx, l.filter)
	if refusal != nil {
		return refusal
	}
	l.total, l.queue.cursor = l.survey.Others, l.survey.NewestFirst(l.after)
	var unsure, missing []candidate
	size := 0
	for _, task := range slices.Concat(l.survey.Unsure, l.survey.Missing) {
		size += candidateSize + 2*(len(task.TaskID)+len(task.Text))
		c := candidateOf(task)
		c.At = task.Updated
		switch {
		case c.id == "":
		case task.Missing == store.Absence{}:
			unsure = append(unsure, c)
		case mayBeBack(task.Missing, l.Ledger.Book().Started):
			missing = append(missing, c)
		}
	}
	if err := memory.Resize(size); err != nil {
		return upstream.ResponseError(err)
	}
	refreshing, stop := upstream.Within(ctx, l.Patience.Refresh)
	defer stop()
	if refusal := l.refresh(refreshing, unsure); refusal != nil {
		return refusal
	}
	l.lookForMissing(refreshing, missing)
	return nil
}

// refresh takes a task to be as it was last seen if the agent cannot tell of it in time.
func (l *listing) refresh(ctx context.Context, tasks []candidate) *protocol.Error {
	found := make([]presence, len(tasks))
	l.inParallel(len(tasks), func(i int) bool {
		found[i], _ = l.askAbout(ctx, &tasks[i])
		return found[i] != undecided && ctx.Err() == nil
	})
	// A failure may have come of too many calls at once, for the agent or for the memory.
	var failure *protocol.Error
	for i := range tasks {
		if found[i] == undecided && failure == nil && ctx.Err() == nil {
			found[i], failure = l.askAbout(ctx, &tasks[i])
		}
		if found[i] != gone {
			l.consider(tasks[i])
		}
	}
	if failure.AgentReason() == protocol.RateLimited {
		return nil
	}
	return failure
}

func (l *listing) lookForMissing(ctx context.Context, tasks []candidate) {
	var inVain atomic.Int64
	found := make([]presence, len(tasks))
	l.inParallel(len(tasks), func(i int) bool {
		// A call counts as one in vain until it has turned out not to be.
		if ctx.Err() != nil || inVain.Add(1) > maxStillMissing {
			return false
		}
		found[i], _ = l.askAbout(ctx, &tasks[i]) // the page does not depend on it
		if found[i] == present {
			inVain.Add(-1)
		}
		return found[i] != undecided
	})
	for i, c := range tasks {
		if found[i] == present {
			l.consider(c)
		}
	}
}

func (l *listing) inContext(c candidate) bool {
	return l.filter.ContextID == "" || uuidtext.Same(c.contextID, l.filter.ContextID)
}

func (l *listing) matches(c candidate) bool {
	return l.inContext(c) && (l.filter.State == 0 || c.state == l.filter.State) && !c.At.Before(l.filter.UpdatedAfter)
}

// consider counts a task that matches, and queues it unless an earlier page has had it.
func (l *listing) consider(c candidate) {
	if !l.matches(c) {
		return
	}
	l.total++
	if l.after.IsZero() || c.Compare(l.after) < 0 {
		l.queue.add(c)
	}
}

// strike takes back a task that was counted, and has turned out not to belong.
func (l *listing) strike(key store.Key) {
	l.total, l.passed, l.struck[key] = max(0, l.total-1), l.passed+1, true
}

// nextToken returns "" if no task follows the page.
func (l *listing) nextToken(ctx context.Context) (string, *protocol.Error) {
	if next, refusal := l.queue.peek(l.ctx, 1); refusal != nil || len(next) == 0 {
		return "", refusal
	}
	if l.last.IsZero() { // the time was up before the first task
		return "", protocol.Unreachable(errNoAnswer)
	}
	if isAnyLeft, refusal := l.trimOldest(ctx); refusal != nil || !isAnyLeft {
		return "", refusal
	}
	return tokenAfter(l.last), nil
}

// trimOldest keeps the total true. Agents forget their oldest tasks first, and no page may ever
// reach those. It reports whether any task may be left after the page.
func (l *listing) trimOldest(ctx context.Context) (isAnyLeft bool, _ *protocol.Error) {
	cursor := l.survey.OldestFirst(l.last)
	for count := 1; l.passed < maxPassed && ctx.Err() == nil; count = min(2*count, maxAsks, maxPassed-l.passed) {
		oldest, refusal := cursor.Next(l.ctx, count)
		if refusal != nil {
			return false, refusal
		} else if len(oldest) == 0 {
			return slices.ContainsFunc(l.queue.known, func(c candidate) bool { return !l.struck[c.Key] }), nil
		}
		found := make([]presence, len(oldest))
		l.inParallel(len(oldest), func(i int) bool {
			if _, asked := l.heard.finding(oldest[i].TaskID); !asked {
				found[i], _ = l.askAbout(ctx, new(candidateOf(oldest[i]))) // the page does not depend on it
			}
			return true
		})
		for i, task := range oldest {
			if found[i] == gone {
				l.strike(task.Key)
			}
		}
		if slices.ContainsFunc(found, func(p presence) bool { return p != gone }) {
			break
		}
	}
	return true, nil
}
