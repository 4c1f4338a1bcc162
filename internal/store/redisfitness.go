package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"
)

// This file refuses a Redis that could lose ownership, or that a later release has written.

// ErrUnfit is wrapped by the error for a Redis that answers, but must not hold ownership.
var ErrUnfit = errors.New("this Redis cannot hold task ownership")

// fitnessInterval is how long the result of a check stands. A Redis can be configured anew,
// or be replaced in a failover, while the gateway runs.
const fitnessInterval = 2 * time.Second

// fitness remembers the latest check of a Redis.
type fitness struct {
	latest       atomic.Pointer[fitnessResult]
	checks       singleflight.Group
	warnOfPolicy sync.Once
}

type fitnessResult struct {
	err       error
	checkedAt time.Time
}

// CheckFitness returns an error if Redis must not hold ownership, or cannot be asked.
// Calls that arrive together share one check.
func (r *Redis) CheckFitness(ctx context.Context) error {
	if latest := r.fitness.latest.Load(); latest != nil && time.Since(latest.checkedAt) < fitnessInterval {
		return latest.err
	}
	_, err, _ := r.fitness.checks.Do("", func() (any, error) {
		ctx := context.WithoutCancel(ctx)
		err := r.readFormat(ctx)
		if err == nil {
			err = r.checkEvictionPolicy(ctx)
		}
		if err == nil || errors.Is(err, ErrUnfit) {
			r.fitness.latest.Store(&fitnessResult{err, time.Now()})
		}
		return nil, err
	})
	return err
}

// checkEvictionPolicy uses INFO, because managed services often forbid CONFIG.
func (r *Redis) checkEvictionPolicy(ctx context.Context) error {
	var node redis.Cmdable = r.client
	if cluster, ok := r.client.(*redis.ClusterClient); ok {
		master, err := cluster.MasterForKey(ctx, r.prefix)
		if err != nil {
			return err
		}
		node = master
	}
	info, err := node.Info(ctx, "memory").Result()
	if _, refused := errors.AsType[redis.Error](err); err != nil && !refused {
		return err
	}
	_, rest, _ := strings.Cut(info, "\nmaxmemory_policy:")
	policy, _, _ := strings.Cut(rest, "\r")
	switch {
	case policy == "":
		r.fitness.warnOfPolicy.Do(func() {
			r.logger().Warn("Redis does not tell its maxmemory-policy; make sure that it is noeviction or volatile-*, or a full Redis loses task ownership", zap.String("event", "eviction_policy_unknown"), zap.Error(err))
		})
	case policy != "noeviction" && !strings.HasPrefix(policy, "volatile-"):
		return fmt.Errorf("%w: with the maxmemory-policy %.40q it evicts ownership when it is full, and callers could then enter each other's contexts; set the policy to noeviction or volatile-lru", ErrUnfit, policy)
	}
	return nil
}

// Check implements [Owners]. It writes, as a Redis that is full or has become a replica still answers.
func (r *Redis) Check(ctx context.Context) error {
	if err := r.CheckFitness(ctx); err != nil {
		return err
	}
	return r.testWrite(ctx)
}

// Ping returns an error if Redis does not count calls. It needs no command beyond those of counting.
func (r *Redis) Ping(ctx context.Context) error {
	_, err := r.Wait(ctx, []Window{{Key: RandomKey(), Limit: 1}})
	return err
}
