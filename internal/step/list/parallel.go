package list

import (
	"sync"
	"sync/atomic"
)

// inParallel does some work for each number below n, in about that order, until the work returns false.
// It returns when all of that has ended.
func (l *listing) inParallel(n int, work func(i int) (goOn bool)) {
	var next atomic.Int64
	var panicked atomic.Pointer[any]
	step := func() bool {
		i := int(next.Add(1)) - 1
		return i < n && work(i)
	}
	stop := func() { next.Store(int64(n)) }

	var helpers sync.WaitGroup
	l.asksMany = n > 1
	defer func() {
		stop()
		helpers.Wait()
		l.asksMany = false
		// A later handler aborts a response by a panic, which would end the process on a helper.
		if cause := panicked.Load(); cause != nil {
			panic(*cause)
		}
	}()
	help := func() {
		defer l.Shared.helpers.Close(l.QuotaKey)
		defer func() {
			if cause := recover(); cause != nil {
				panicked.Store(&cause)
			}
			stop()
		}()
		for step() {
			continue
		}
	}
	// Helpers that other lists have now may be free after a step.
	for workers, goOn := 1, true; goOn; goOn = step() {
		for ; workers < min(maxAsks, n) && int(next.Load()) < n && l.Shared.helpers.Open(l.QuotaKey, maxHelpers); workers++ {
			helpers.Go(help)
		}
	}
}
