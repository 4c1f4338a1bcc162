package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file changes records in Redis, together with their indexes.

// Both scripts take three keys for each change: the record, and the indexes that lose and gain
// entries. Its four arguments are the record as it was, the new record or "", and the entries that
// are lost and gained, one after the other.
var changeFunctions = `
local function isCurrent(i) return (redis.call('GET', KEYS[3*i+1]) or '') == ARGV[4*i+1] end
local function eachEntry(entries, act)
	for at = 1, #entries, ` + strconv.Itoa(len(encodedEntry{})) + ` do act(string.sub(entries, at, at + ` + strconv.Itoa(len(encodedEntry{})-1) + `)) end
end
local function change(i)
	local key, from, to = unpack(KEYS, 3*i+1, 3*i+3)
	local record, removed, added = unpack(ARGV, 4*i+2, 4*i+4)
	eachEntry(added, function(entry) redis.call('ZADD', to, 0, entry) end)
	if record == '' then redis.call('DEL', key) else redis.call('SET', key, record) end
	eachEntry(removed, function(entry) redis.call('ZREM', from, entry) end)
end
`

var swapScript = redis.NewScript(changeFunctions + `
for i = 0, #KEYS/3 - 1 do
	if not isCurrent(i) then return 0 end
end
for i = 0, #KEYS/3 - 1 do change(i) end
return 1`)

// shrinkScript begins with a write that takes no memory. A full Redis then lets a script make all
// of its other writes.
var shrinkScript = redis.NewScript(changeFunctions + `
redis.call('ZREM', KEYS[2], '')
local madeAll = 1
for i = 0, #KEYS/3 - 1 do
	if isCurrent(i) then change(i) else madeAll = 0 end
end
return madeAll`)

// Swap implements [Owners]. It is as durable as Redis is configured to be.
func (r *Redis) Swap(ctx context.Context, changes []Change) (bool, error) {
	swapped, err := r.swap(ctx, changes)
	return swapped, r.health.note(err)
}

func (r *Redis) swap(ctx context.Context, changes []Change) (bool, error) {
	swapped, err := r.runOnChanges(ctx, swapScript, changes)
	if redis.IsTryAgainError(err) {
		return r.swapKeyByKey(context.WithoutCancel(ctx), changes)
	}
	return swapped, err
}

// Shrink implements [Owners].
func (r *Redis) Shrink(ctx context.Context, changes []Change) (madeAll bool, _ error) {
	madeAll, err := r.runOnChanges(ctx, shrinkScript, changes)
	if !redis.IsTryAgainError(err) {
		return madeAll, failed(err)
	}
	madeAll = true
	for i := range changes {
		swapped, err := r.swapKeyByKey(context.WithoutCancel(ctx), changes[i:i+1])
		if err != nil {
			return false, failed(err)
		}
		madeAll = madeAll && swapped
	}
	return madeAll, nil
}

func (r *Redis) runOnChanges(ctx context.Context, script *redis.Script, changes []Change) (bool, error) {
	if len(changes) == 0 {
		return true, nil
	}
	names, args := make([]string, 0, 3*len(changes)), make([]any, 0, 4*len(changes))
	for i := range changes {
		c, index := &changes[i], changes[i].indexChange()
		names = append(names, r.name(recordKind, c.Key), r.name(indexKind, index.from), r.name(indexKind, index.to))
		// Writing the kept entries too restores any that Redis has lost.
		args = append(args, c.Record.stored, c.value(), joined(index.removed), joined(slices.Concat(index.kept, index.added)))
	}
	// A client that leaves is no failure of the store.
	return script.Run(context.WithoutCancel(ctx), runsOnce{r.client}, names, args...).Bool()
}

func joined(entries []encodedEntry) (all []byte) {
	for _, entry := range entries {
		all = append(all, entry[:]...)
	}
	return all
}

// replaceScript swaps the value of one key. Its arguments are that as it was, and the new one or "".
var replaceScript = redis.NewScript(`
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2]) end
return 1`)

// swapKeyByKey serves while a cluster moves the agent's slot, when a command may have only one key.
// Each record is still swapped by itself, so no two callers can claim one. If one is out of date,
// those before it are put back. The indexes follow last, since they can be mended.
func (r *Redis) swapKeyByKey(ctx context.Context, changes []Change) (bool, error) {
	replace := func(key Key, was, now string) (bool, error) {
		return replaceScript.Run(ctx, runsOnce{r.client}, []string{r.name(recordKind, key)}, was, now).Bool()
	}
	for i := range changes {
		swapped, err := replace(changes[i].Key, changes[i].Record.stored, string(changes[i].value()))
		if swapped {
			continue
		}
		for _, made := range changes[:i] {
			_, undoErr := replace(made.Key, string(made.value()), made.Record.stored)
			err = errors.Join(err, undoErr)
		}
		return false, err
	}
	pipeline := r.client.Pipeline()
	for i := range changes {
		index := changes[i].indexChange()
		for _, entry := range slices.Concat(index.kept, index.added) {
			pipeline.ZAdd(ctx, r.name(indexKind, index.to), redis.Z{Member: entry[:]})
		}
		for _, entry := range index.removed {
			pipeline.ZRem(ctx, r.name(indexKind, index.from), entry[:])
		}
	}
	_, err := pipeline.Exec(ctx)
	return err == nil, err
}

// Writable implements [Owners].
func (r *Redis) Writable(ctx context.Context) error {
	return r.health.check(func() error { return r.testWrite(ctx) })
}

func (r *Redis) testWrite(ctx context.Context) error {
	test := Change{Key: RandomKey(), Record: Record{Owner: RandomKey(), Expires: time.Now(), Index: RandomKey()}}
	if _, err := r.swap(ctx, []Change{test}); err != nil {
		return err
	}
	test.Record = test.Record.AsStored().Deleted()
	_, err := r.swap(ctx, []Change{test})
	return err
}

// runsOnce is a client that never repeats a script. After a timeout go-redis would,
// although the script may have run.
type runsOnce struct{ redis.UniversalClient }

type unrepeatable struct{ *redis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

func (c runsOnce) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return c.run(ctx, "eval", script, keys, args)
}

func (c runsOnce) EvalSha(ctx context.Context, hash string, keys []string, args ...any) *redis.Cmd {
	return c.run(ctx, "evalsha", hash, keys, args)
}

func (c runsOnce) run(ctx context.Context, command, script string, keys []string, args []any) *redis.Cmd {
	words := append(make([]any, 0, 3+len(keys)+len(args)), command, script, len(keys))
	for _, key := range keys {
		words = append(words, key)
	}
	cmd := redis.NewCmd(ctx, append(words, args...)...)
	cmd.SetFirstKeyPos(3)
	_ = c.Process(ctx, unrepeatable{cmd}) // cmd has the error
	return cmd
}
