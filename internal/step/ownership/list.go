package ownership

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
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

// listing is one ListTasks call (§3.1.4). It chooses a page from the caller's index, and
// then gets each task of that from the agent. Other callers' tasks play no part.
type listing struct {
	*Upstream
	ctx    context.Context
	call   *protocol.Call
	memory *buffer.Account
	filter protocol.ListFilter
	// after is the last task of the previous page, or nil.
	after *candidate
	// template is what each request to the agent is made from, and wholeList the body
	// with which it asks for the agent's own list.
	template  *http.Request
	wholeList []byte

	// total counts the tasks that match, and ahead those of them that follow after.
	total, ahead   int
	newest, oldest best
	passed         int

	// findings holds what the agent has said of tasks, by their id.
	findings map[string]finding
	// down holds the addresses of replicas that could not be reached.
	down []string
	// answered says that the agent has returned some task, and failure is its first
	// error for one.
	answered bool
	failure  *protocol.Error
}

func (u *Upstream) list(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	l, refusal := u.newListing(request)
	if refusal != nil {
		return refusal
	}
	candidates, tasks := l.memory.Reservation(buffer.Response), l.memory.Reservation(buffer.Response)
	defer candidates.Release()
	defer tasks.Release()
	// All anonymous callers are one owner, so only an id keeps them apart.
	if u.Anonymous && l.call.ContextID == "" {
		return l.deliver(protocol.Page{Size: l.pageSize()}, &tasks, to)
	}
	if refusal := l.adoptInherited(); refusal != nil {
		return refusal
	}
	defer l.saveFindings()
	if refusal := l.findCandidates(&candidates); refusal != nil {
		return refusal
	}
	page, refusal := l.fillPage(&tasks)
	if refusal != nil {
		return refusal
	}
	if l.failure != nil && !l.answered && l.after == nil { // the fault is the agent's, and not one task's
		return l.failure
	}
	return l.deliver(page, &tasks, to)
}

func (l *listing) pageSize() int { return cmp.Or(l.call.PageSize, defaultPageSize) }

// deliver encodes a page, and hands that over. The reservation has room for the tasks and
// the result together.
func (l *listing) deliver(page protocol.Page, memory *buffer.Reservation, to upstream.Receiver) *protocol.Error {

	result, err := l.call.EncodePage(page)
	if err != nil {
		return protocol.Unreadable(err)
	}
	clear(page.Tasks)
	_ = memory.Resize(len(result)) // an empty page is too small to be charged, and any other shrinks
	to.Header().Set("Cache-Control", "private, no-store")
	return to.Result(result)
}

func (u *Upstream) newListing(request *upstream.Request) (*listing, *protocol.Error) {
	r, call := request.HTTP, request.Call
	headerSize := len(r.URL.RawQuery)
	for name, values := range r.Header {
		for _, value := range values {
			headerSize += len(name) + len(value)
		}
	}
	if request.Body.Len() > maxListRequest || headerSize > maxListHeader {
		return nil, protocol.Errorf(protocol.TooLarge, "a ListTasks request may have %d bytes of body, and %d of header and query", maxListRequest, maxListHeader)
	}
	filter, refusal := call.ReadListFilter(request.Body.Bytes())
	if refusal != nil {
		return nil, refusal
	}
	after, valid := parseToken(call.PageToken)
	if !valid {
		return nil, &protocol.Error{Reason: protocol.InvalidParams, Field: "pageToken", Message: "pageToken is not from an earlier page"}
	}
	template, wholeList, err := call.WithoutFilter(r)
	if err != nil {
		return nil, protocol.Errorf(protocol.Internal, "the agent could not be asked").Because(err)
	}
	return &listing{
		Upstream: u, ctx: r.Context(), call: call, memory: request.Memory, filter: filter, after: after,
		template: template, wholeList: wholeList, findings: map[string]finding{},
		newest: best{order: newestFirst, limit: protocol.MaxPageSize + maxPassed},
		oldest: best{order: func(a, b candidate) int { return newestFirst(b, a) }, limit: maxPassed},
	}, nil
}

// findCandidates goes through the caller's index. A task that has ended never changes,
// so the agent is asked only about the others.
func (l *listing) findCandidates(memory *buffer.Reservation) *protocol.Error {
	// Past the limit, a task is taken to be as it was last seen.
	unsettled := best{order: likeliestToChange, limit: maxUnsettled, overflow: l.consider}
	missing := best{order: longestUnasked, limit: maxUnsettled}
	ledger := l.Ledger
	for _, owner := range ledger.owners {
		err := store.EachEntry(l.ctx, ledger.guard.Store, ledger.guard.indexKey(owner), func(entries []store.Entry, records []store.Record) error {
			for i, record := range records {
				id, inTenant := strings.CutPrefix(entries[i].Name, ledger.tenant+tenantEnd)
				switch c := candidateOf(id, record); {
				case !inTenant || record.Owner != owner || c.contextID != "" && !l.inContext(c):
				case c.missing != store.Absence{}:
					if c.mayBeBack(ledger.guard.Started) {
						missing.add(c)
					}
				case wire.Terminal(c.state):
					l.consider(c)
				default:
					unsettled.add(c)
				}
			}
			return memory.Resize(candidateSize * (len(unsettled.kept) + len(missing.kept) + len(l.newest.kept) + len(l.oldest.kept)))
		})
		if errors.Is(err, store.ErrFailed) {
			return storeFailed(err)
		} else if err != nil {
			return upstream.ResponseMemoryError(err)
		}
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
		if found, refusal := l.askAbout(&c); found == present {
			l.consider(c)
		} else if inVain++; refusal != nil || inVain == maxStillMissing {
			break
		}
	}
	return nil
}

func (l *listing) inContext(c candidate) bool {
	return l.call.ContextID == "" || uuidtext.Same(c.contextID, l.call.ContextID)
}

func (l *listing) matches(c candidate) bool {
	return l.inContext(c) && (l.filter.State == 0 || c.state == l.filter.State) && !c.updated.Before(l.filter.UpdatedAfter)
}

// consider counts a task that matches, and keeps it if it may be on the page.
func (l *listing) consider(c candidate) {
	if !l.matches(c) {
		return
	}
	if l.total++; l.after == nil || newestFirst(*l.after, c) < 0 {
		l.ahead++
		l.newest.add(c)
		l.oldest.add(c)
	}
}

// strike takes back a task that was considered, and has turned out not to belong.
func (l *listing) strike() { l.total, l.ahead, l.passed = l.total-1, l.ahead-1, l.passed+1 }

// fillPage gets the newest candidates from the agent, for as long as they fit.
func (l *listing) fillPage(memory *buffer.Reservation) (protocol.Page, *protocol.Error) {
	page := protocol.Page{Size: l.pageSize()}
	size := 0
	var last candidate
	for queue := l.newest.sorted(); len(queue) > 0 && len(page.Tasks) < page.Size && l.passed < maxPassed; {
		now := queue[0]
		task, refusal := l.get(&now, room{memory, size})
		if refusal == errPageFull {
			break
		} else if refusal != nil {
			return page, refusal
		}
		if last, queue = queue[0], queue[1:]; task == nil || !l.matches(now) {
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
		task.Updated = now.updated
		page.Tasks, size = append(page.Tasks, *task), size+task.Size()
		l.ahead--
	}
	// A task may have changed since it was chosen.
	slices.SortStableFunc(page.Tasks, func(a, b protocol.ListedTask) int { return b.Updated.Compare(a.Updated) })

	l.trimOldest()
	if page.Total = l.total; l.ahead > 0 {
		page.NextToken = tokenAfter(last)
	}
	return page, upstream.ResponseMemoryError(memory.Resize(copiesOfPage * size))
}

// trimOldest keeps the total true. Agents forget their oldest tasks first, and no page
// may ever reach those.
func (l *listing) trimOldest() {
	for _, c := range l.oldest.sorted() {
		if l.ahead == 0 || l.passed == maxPassed || l.findings[c.id].presence != 0 {
			return
		}
		if found, _ := l.askAbout(&c); found != gone { // the page does not depend on it
			return
		}
		l.strike()
	}
}
