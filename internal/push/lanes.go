package push

import (
	"sync"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// This file decides which tries run now. Each endpoint has a lane of its own, so one that hangs delays
// only its own queues. A queue that finds no place here stays on the schedule, and is offered again.

const (
	// An endpoint may have firstWidth tries under way. Each success adds one up to maxWidth, and a
	// failure takes all those back.
	firstWidth, maxWidth = 4, 64
	// maxForCaller and maxForAll limit the tries under way. Past half of either, an endpoint gets only
	// one. A caller always gets firstWidth.
	maxForCaller, maxForAll = 1000, 4000
	// maxInLane and maxInAll limit the queues that wait in memory.
	maxInLane, maxInAll = 5000, 100_000
)

// job stands for a queue with a notification that is due.
type job struct{ hook, caller, endpoint store.Key }

func jobFor(q *queue) job { return job{q.Hook, q.Caller, q.Endpoint} }

// result is how a job has ended.
type result struct {
	// delivered and failed say how its try has gone, if it has made one.
	delivered, failed bool
	// hasMore says that the queue's next notification is due.
	hasMore bool
}

type lane struct {
	running, width int
	waiting        []job
}

type lanes struct {
	work func(job) result

	mu sync.Mutex
	// offeredAgain has the key of each queue that waits or runs. It is true for one that has been offered meanwhile.
	offeredAgain map[store.Key]bool
	byEndpoint   map[store.Key]*lane
	forCaller    map[store.Key]int
	running      int
}

func newLanes(work func(job) result) lanes {
	return lanes{work: work, offeredAgain: map[store.Key]bool{}, byEndpoint: map[store.Key]*lane{}, forCaller: map[store.Key]int{}}
}

// has reports whether a queue waits or runs.
func (l *lanes) has(queue store.Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, has := l.offeredAgain[queue]
	return has
}

// offer has a job run as soon as its lane has room.
func (l *lanes) offer(j job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, has := l.offeredAgain[queueKey(j.hook)]; has {
		l.offeredAgain[queueKey(j.hook)] = true
		return
	}
	own := l.byEndpoint[j.endpoint]
	if own == nil {
		own = &lane{width: firstWidth}
		l.byEndpoint[j.endpoint] = own
	} else if len(own.waiting) >= maxInLane || len(l.offeredAgain) >= maxInAll {
		return
	}
	l.offeredAgain[queueKey(j.hook)], own.waiting = false, append(own.waiting, j)
	l.fill(j.endpoint, own)
}

// next counts the first of a lane's jobs as running, if that may start.
func (l *lanes) next(own *lane) (_ job, starts bool) {
	if len(own.waiting) == 0 || !l.mayStart(own, own.waiting[0].caller) {
		return job{}, false
	}
	j := own.waiting[0]
	own.waiting, l.offeredAgain[queueKey(j.hook)] = own.waiting[1:], false
	own.running++
	l.forCaller[j.caller]++
	l.running++
	return j, true
}

// fill starts as many of a lane's jobs as may run. It gives up a lane in which none can.
func (l *lanes) fill(endpoint store.Key, own *lane) {
	for j, starts := l.next(own); starts; j, starts = l.next(own) {
		go func() {
			for current, goesOn := j, true; goesOn; {
				current, goesOn = l.finish(current, own, l.work(current))
			}
		}()
	}
	if own.running == 0 {
		for _, j := range own.waiting {
			delete(l.offeredAgain, queueKey(j.hook))
		}
		delete(l.byEndpoint, endpoint)
	}
}

func (l *lanes) mayStart(own *lane, caller store.Key) bool {
	forCaller := l.forCaller[caller]
	switch {
	case own.running >= own.width:
		return false
	case forCaller < firstWidth:
		return true
	case own.running == 0:
		return forCaller < maxForCaller && l.running < maxForAll
	default:
		return forCaller < maxForCaller/2 && l.running < maxForAll/2
	}
}

// finish returns the next job for the same goroutine, if there is one.
func (l *lanes) finish(j job, own *lane, ended result) (next job, goesOn bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own.running--
	l.running--
	l.forCaller[j.caller]--
	if l.forCaller[j.caller] == 0 {
		delete(l.forCaller, j.caller)
	}
	if ended.delivered {
		own.width = min(own.width+1, maxWidth)
	} else if ended.failed {
		own.width = firstWidth
	}
	if ended.hasMore || l.offeredAgain[queueKey(j.hook)] {
		own.waiting = append(own.waiting, j)
	} else {
		delete(l.offeredAgain, queueKey(j.hook))
	}
	next, goesOn = l.next(own)
	l.fill(j.endpoint, own)
	return next, goesOn
}
