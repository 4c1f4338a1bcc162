// Package periodic repeats work in the background, such as refreshing a card, sweeping a
// store or renewing a stream's slot.
package periodic

import (
	"context"
	"sync"
	"time"
)

// Start runs work after a pause, and again after each pause that the work returns, until ctx
// ends. The function stop ends it earlier, and waits for any work that is under way.
func Start(ctx context.Context, pause time.Duration, work func(context.Context) time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				pause = work(ctx)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
