package list

import (
	"context"
	"slices"
	"sync"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file gets the tasks of a page from the agent. It fetches some ahead, and takes them in order.

// fetched is the agent's answer for one task.
type fetched struct {
	// candidate is as the agent has it now.
	candidate
	// encoded is the task as the page shows it, if it is present.
	encoded []byte
	presence
	refusal *protocol.Error
}

// fetcher holds the tasks that have been fetched, and are not on the page yet.
type fetcher struct {
	*listing
	page *page
	// hasShared says that the latest fetches have shared the agent and the call's memory.
	hasShared bool

	mu    sync.Mutex
	ahead map[store.Key]fetched
	// held is the size of those tasks. The page's memory covers them too.
	held int
	// largest is the size of the largest task that the agent has returned, or 0 before the first.
	largest int
}

// errPageFull ends a page early.
var errPageFull = protocol.Errorf(protocol.Internal, "the page is full")

// fill gets the newest candidates from the agent, for as long as they fit and there is time.
func (l *listing) fill(ctx context.Context, p *page) *protocol.Error {
	f := &fetcher{listing: l, page: p, ahead: map[store.Key]fetched{}}
	for len(p.tasks) < l.filter.PageSize && l.passed < maxPassed && ctx.Err() == nil {
		next, refusal := l.queue.peek(l.ctx, l.filter.PageSize-len(p.tasks))
		if refusal != nil || len(next) == 0 {
			return refusal
		}
		task, refusal := f.get(ctx, next)
		if refusal == errPageFull {
			return nil
		} else if refusal != nil {
			return refusal
		}
		l.last = next[0].Position
		l.queue.drop()
		if task.presence == gone || !l.matches(task.candidate) || l.listed[task.Key] {
			l.strike(task.Key)
			continue
		}
		// The task may be older than the index said, and must come only once all the same.
		if task.Compare(l.last) < 0 {
			if next, refusal := l.queue.peek(l.ctx, 1); refusal != nil {
				return refusal
			} else if len(next) > 0 && newestFirst(next[0], task.candidate) < 0 {
				l.queue.add(task.candidate)
				l.passed++
				continue
			}
			l.last = task.Position
		}
		p.tasks, p.size, l.listed[task.Key] = append(p.tasks, listedTask{task.encoded, task.At}), p.size+len(task.encoded), true
	}
	return nil
}

// get returns the first of the next candidates as the page shows it. A task that is too large even
// for an empty page loses its history, and then all but its status.
func (f *fetcher) get(ctx context.Context, next []candidate) (fetched, *protocol.Error) {
	p, historyLength := f.page, f.filter.HistoryLength
	task := f.take(ctx, next)
	for {
		refusal := task.refusal
		if task.presence == present {
			refusal = f.makeRoom(len(task.encoded))
		}
		switch tooLarge, noRoom := refusal.CausedBy(buffer.ErrTooLarge), refusal.CausedBy(buffer.ErrNoRoom); {
		case refusal == nil:
			return task, nil
		case f.hasShared && (noRoom || refusal.CausedBy(buffer.ErrOverShare) || task.presence == undecided): // One task at a time may do.
			f.hasShared, f.held, f.largest = false, 0, f.MaxTask
			clear(f.ahead)
		case p.size > 0 && (tooLarge || noRoom || refusal.Reason == protocol.RateLimited || ctx.Err() != nil):
			return task, errPageFull
		case tooLarge && historyLength != 0:
			historyLength = 0
		case tooLarge || task.presence == unreadable:
			task.encoded, refusal = f.summary(task.candidate, refusal)
			return task, refusal
		default:
			return task, refusal
		}
		_ = p.memory.Resize(p.size + f.held) // shrinking cannot fail
		task = f.fetch(ctx, task.candidate, historyLength)
		f.held -= len(task.encoded)
	}
}

// take returns the answer for the first of the next candidates. If it has to fetch that, it fetches as
// many at once as are likely to fit.
func (f *fetcher) take(ctx context.Context, next []candidate) fetched {
	if _, isThere := f.ahead[next[0].Key]; !isThere {
		// Until the size of a task is known, there is only one more for each that was gone.
		count := 1 + f.passed + len(f.page.tasks)
		if f.largest > 0 {
			count = max(1, (f.MaxPage-f.page.size)/f.largest)
		}
		next = slices.DeleteFunc(slices.Clone(next[:min(count, len(next), maxPassed-f.passed)]), func(c candidate) bool {
			_, isThere := f.ahead[c.Key]
			return isThere
		})
		f.inParallel(len(next), func(i int) bool {
			task := f.fetch(ctx, next[i], f.filter.HistoryLength)
			f.mu.Lock()
			defer f.mu.Unlock()
			f.ahead[next[i].Key] = task
			return task.presence != undecided && f.page.size+f.held <= f.MaxPage && f.largest <= f.MaxPage && ctx.Err() == nil
		})
		f.hasShared = len(next) > 1
	}
	task := f.ahead[next[0].Key]
	delete(f.ahead, next[0].Key)
	f.held -= len(task.encoded)
	return task
}

// fetch asks the agent for a task, and holds it.
func (f *fetcher) fetch(ctx context.Context, c candidate, historyLength int) fetched {
	task := fetched{candidate: c}
	hold := func(growth int) *protocol.Error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if err := f.page.memory.Resize(f.page.size + f.held + growth); err != nil {
			return upstream.ResponseError(err)
		}
		f.held, f.largest = f.held+growth, max(f.largest, growth)
		return nil
	}
	task.presence, task.refusal = f.find(ctx, &task.candidate, historyLength, func(whole view.Value) *protocol.Error {
		if refusal := hold(len(whole.Raw()) + len(emptyArtifacts)); refusal != nil {
			return refusal
		}
		task.encoded = f.trim(whole, historyLength)
		return hold(len(task.encoded) - len(whole.Raw()) - len(emptyArtifacts))
	})
	return task
}

// makeRoom reserves what the page needs with a further task of a size.
func (f *fetcher) makeRoom(size int) *protocol.Error {
	p := f.page
	if size > f.MaxTask || p.size > 0 && p.size+size > f.MaxPage {
		return upstream.ResponseError(buffer.ErrTooLarge)
	}
	return upstream.ResponseError(p.memory.Resize(copiesOfPage*(p.size+size) + f.held))
}
