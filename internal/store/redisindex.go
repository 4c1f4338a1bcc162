package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file reads and mends the indexes in Redis. Each is a sorted set whose members all have the
// same score, so that they sort by their bytes.

// readScript takes five arguments for each span: its bounds, its limit, and whether the latest
// entries come first and whether to count. It returns the count and then the entries of each.
var readScript = redis.NewScript(`
local found = {}
for i = 1, #ARGV, 5 do
	local low, high, limit, latestFirst, counts = unpack(ARGV, i, i + 4)
	local entries = {}
	if limit ~= '0' and latestFirst == '1' then
		entries = redis.call('ZREVRANGEBYLEX', KEYS[1], high, low, 'LIMIT', 0, limit)
	elseif limit ~= '0' then
		entries = redis.call('ZRANGEBYLEX', KEYS[1], low, high, 'LIMIT', 0, limit)
	end
	table.insert(found, counts == '1' and redis.call('ZLEXCOUNT', KEYS[1], low, high) or 0)
	table.insert(found, table.concat(entries))
end
return found`)

// Read implements [Owners].
func (r *Redis) Read(ctx context.Context, index Key, spans []Span) ([]Found, error) {
	args := make([]any, 0, 5*len(spans))
	for _, span := range spans {
		low, high := span.bounds()
		args = append(args, "("+string(low[:]), "("+string(high[:]), span.Limit, span.LatestFirst, span.Counts)
	}
	replies, err := readScript.Run(ctx, r.client, []string{r.name(indexKind, index)}, args...).Slice()
	found := make([]Found, len(spans))
	for i := 0; i < len(spans) && err == nil; i++ {
		count, _ := replies[2*i].(int64)
		entries, _ := replies[2*i+1].(string)
		found[i].Count = int(count)
		for encoded := range slices.Chunk([]byte(entries), len(encodedEntry{})) {
			entry, damage := decodeEntry(encoded)
			found[i].Entries, err = append(found[i].Entries, entry), errors.Join(err, damage)
		}
	}
	return found, failed(err)
}

// Mend implements [Owners]. If an index has lost one entry it may have lost all, so a sweep follows.
func (r *Redis) Mend(ctx context.Context, records []Change) {
	if mended, _ := r.mend(ctx, records); mended { // after a failure, the next use tries again
		r.entriesLost.Store(true)
	}
}

// mend reports whether any record lacked its entry.
func (r *Redis) mend(ctx context.Context, records []Change) (bool, error) {
	pipeline, scores := r.client.Pipeline(), map[Key]*redis.FloatCmd{}
	for _, c := range records {
		if entries := c.Record.entries(c.Key); entries != nil {
			scores[c.Key] = pipeline.ZScore(ctx, r.name(indexKind, c.Record.Index), string(entries[len(entries)-1][:]))
		}
	}
	_, _ = pipeline.Exec(ctx) // each command has its own error
	var keys []Key
	for key, score := range scores {
		if errors.Is(score.Err(), redis.Nil) {
			keys = append(keys, key)
		}
	}
	// A record may also have changed, and its entries with it.
	current, err := r.lookUp(ctx, keys, time.Now())
	if err != nil {
		return false, err
	}
	var lacking []Change
	for i, record := range current {
		if slices.ContainsFunc(records, func(c Change) bool { return c.Key == keys[i] && c.Record.stored == record.stored }) {
			lacking = append(lacking, Change{Key: keys[i], Record: record})
		}
	}
	_, err = r.swap(ctx, lacking) // after a conflict, the next sweep does it
	return len(lacking) > 0, err
}
