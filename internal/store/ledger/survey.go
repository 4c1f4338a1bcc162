package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file reads from the caller's index what one list needs. That is bounded, however many tasks
// the caller has.

const (
	// maxUnsure is the most tasks that a survey names as those which may have changed unseen.
	maxUnsure = 1000
	// Of the missing tasks, it names those that have gone unasked the longest, and the latest.
	longestMissing, latestMissing = 1000, 100
)

var (
	// Tasks in unsureGroups can change without a call through the gateway, or have had such a call.
	// A task that waits for a credential may get that another way (§7.6 of the A2A specification).
	unsureGroups = []store.Group{0, groupOf(view.Submitted), groupOf(view.Working), groupOf(view.AuthRequired), store.Stirred}
	sureGroups   = []store.Group{groupOf(view.InputRequired), groupOf(view.Completed), groupOf(view.Failed), groupOf(view.Canceled), groupOf(view.Rejected)}
)

func groupOf(state view.State) store.Group { return store.Group(state) } //nolint:gosec // a state is small

// Indexed is a task in the caller's index.
type Indexed struct {
	// Position is where the index has it.
	store.Position
	// Record is none if the task has expired, or is no longer the caller's.
	store.Record
}

// Survey is what the index says of the tasks that match a list's filter.
type Survey struct {
	// Unsure holds the newest tasks that may have changed unseen, whatever their state and time.
	Unsure []Indexed
	// Missing holds tasks that the agent has failed to find, likewise.
	Missing []Indexed
	// Others counts the matching tasks that are in neither. A [Cursor] goes through them.
	Others int

	ledger *Ledger
	// sections holds, for each owner, those that have other tasks.
	sections map[store.Key][]store.Section
	since    store.Position
	unsure   map[store.Key]bool
}

// ownedEntry is an entry in the index of one of the caller's owners.
type ownedEntry struct {
	store.Entry
	owner store.Key
}

// Survey reads the caller's index in the call's tenant.
func (l *Ledger) Survey(ctx context.Context, filter view.ListFilter) (*Survey, *protocol.Error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return nil, refusal
	}
	s := &Survey{ledger: l, sections: map[store.Key][]store.Section{}, since: store.Position{At: filter.UpdatedAfter}, unsure: map[store.Key]bool{}}
	if err := s.read(ctx, filter); err != nil {
		return nil, storeFailed(err)
	}
	return s, nil
}

func (s *Survey) read(ctx context.Context, filter view.ListFilter) error {
	l := s.ledger
	section := func(group store.Group) store.Section { return store.Tasks(l.tenant, filter.ContextID, group) }
	spans := []store.Span{{Section: section(store.Missing), Limit: longestMissing}, {Section: section(store.Missing), Limit: latestMissing, LatestFirst: true}}
	groups := unsureGroups
	if l.book.Store.Writable(ctx) != nil { // No call can stir a task then.
		groups = append(slices.Clip(groups), groupOf(view.InputRequired))
	}
	for _, group := range groups {
		spans = append(spans, store.Span{Section: section(group), Limit: maxUnsure, LatestFirst: true})
	}
	for _, group := range slices.Concat(unsureGroups, sureGroups) {
		if filter.State == 0 || group == groupOf(filter.State) || group == store.Stirred && filter.State == view.InputRequired {
			spans = append(spans, store.Span{Section: section(group), After: s.since, Counts: true})
		}
	}

	var missing, unsure []ownedEntry
	counts := map[ownedEntry]int{} // by owner and section
	for _, owner := range l.owners {
		if err := l.dropExpired(ctx, owner, store.Holdings); err != nil {
			return err
		}
		found, err := l.book.Store.Read(ctx, l.book.indexKey(owner), spans)
		if err != nil {
			return err
		}
		for i, span := range spans {
			switch {
			case span.Counts:
				counts[ownedEntry{store.Entry{Section: span.Section}, owner}] = found[i].Count
			case span.Section == spans[0].Section:
				missing = appendOwned(missing, owner, found[i].Entries)
			default:
				unsure = appendOwned(unsure, owner, found[i].Entries)
			}
		}
	}

	unsure = first(maxUnsure, unsure, true)
	for _, entry := range unsure {
		s.unsure[entry.Key] = true
		if section := (ownedEntry{store.Entry{Section: entry.Section}, entry.owner}); counts[section] > 0 && entry.Compare(s.since) > 0 {
			counts[section]--
		}
	}
	for section, count := range counts {
		if count > 0 {
			s.Others, s.sections[section.owner] = s.Others+count, append(s.sections[section.owner], section.Section)
		}
	}
	var err error
	s.Unsure, err = l.resolve(ctx, unsure)
	if err == nil {
		s.Missing, err = l.resolve(ctx, first(len(missing), missing, false))
	}
	return err
}

func appendOwned(all []ownedEntry, owner store.Key, entries []store.Entry) []ownedEntry {
	for _, entry := range entries {
		all = append(all, ownedEntry{entry, owner})
	}
	return all
}

// first returns up to n distinct entries in the order of their positions, or in the reverse.
func first(n int, entries []ownedEntry, latestFirst bool) []ownedEntry {
	slices.SortFunc(entries, func(a, b ownedEntry) int { return a.Compare(b.Position) })
	entries = slices.CompactFunc(entries, func(a, b ownedEntry) bool { return a.Compare(b.Position) == 0 })
	if latestFirst {
		slices.Reverse(entries)
	}
	return entries[:min(n, len(entries))]
}

// resolve looks up the task of each entry.
func (l *Ledger) resolve(ctx context.Context, entries []ownedEntry) ([]Indexed, error) {
	tasks := make([]Indexed, len(entries))
	for _, owner := range l.owners {
		var own []store.Entry
		var places []int
		for i, entry := range entries {
			if entry.owner == owner {
				own, places = append(own, entry.Entry), append(places, i)
			}
		}
		if own == nil {
			continue
		}
		records, err := store.Resolve(ctx, l.book.Store, l.book.indexKey(owner), own)
		if err != nil {
			return nil, err
		}
		for i, record := range records {
			tasks[places[i]].Position = own[i].Position
			if record.Owner == owner && record.Tenant == l.tenant {
				tasks[places[i]].Record = record
			}
		}
	}
	return tasks, nil
}

// dropExpired deletes some of an owner's records that have expired, so that they no longer count.
func (l *Ledger) dropExpired(ctx context.Context, owner store.Key, sections ...store.Section) error {
	var spans []store.Span
	for _, section := range sections {
		spans = append(spans, store.Span{Section: section, Before: store.Position{At: time.Now()}, Limit: maxDropped})
	}
	index := l.book.indexKey(owner)
	found, err := l.book.Store.Read(ctx, index, spans)
	for i := 0; i < len(found) && err == nil; i++ {
		if len(found[i].Entries) > 0 {
			_, err = store.Resolve(ctx, l.book.Store, index, found[i].Entries)
		}
	}
	return err
}

// maxDropped is the most expired records of a section that one call deletes. The store's sweep does the rest.
const maxDropped = 1000

// Cursor goes through the tasks that [Survey.Others] counts.
type Cursor struct {
	survey      *Survey
	span        store.Span
	isExhausted bool
}

// NewestFirst returns a cursor for the tasks that are older than a position, or for all if that is zero.
func (s *Survey) NewestFirst(before store.Position) *Cursor {
	return &Cursor{survey: s, span: store.Span{After: s.since, Before: before, LatestFirst: true}}
}

// OldestFirst returns a cursor for the same tasks in the reverse order.
func (s *Survey) OldestFirst(before store.Position) *Cursor {
	return &Cursor{survey: s, span: store.Span{After: s.since, Before: before}}
}

// Next returns further tasks. They are fewer than n only at the end.
func (c *Cursor) Next(ctx context.Context, n int) ([]Indexed, *protocol.Error) {
	var entries []ownedEntry
	for c.span.Limit = n; len(entries) < n && !c.isExhausted; c.span.Limit *= 2 {
		step, err := c.step(ctx)
		if err != nil {
			return nil, storeFailed(err)
		}
		entries = append(entries, slices.DeleteFunc(step, func(e ownedEntry) bool { return c.survey.unsure[e.Key] })...)
	}
	tasks, err := c.survey.ledger.resolve(ctx, entries)
	if err != nil {
		return nil, storeFailed(err)
	}
	return tasks, nil
}

// step merges the next entries of all sections, up to the span's limit, and moves the span past them.
func (c *Cursor) step(ctx context.Context) (entries []ownedEntry, _ error) {
	book := c.survey.ledger.book
	for owner, sections := range c.survey.sections {
		spans := slices.Repeat([]store.Span{c.span}, len(sections))
		for i, section := range sections {
			spans[i].Section = section
		}
		found, err := book.Store.Read(ctx, book.indexKey(owner), spans)
		if err != nil {
			return nil, err
		}
		for _, inSection := range found {
			entries = appendOwned(entries, owner, inSection.Entries)
		}
	}
	entries = first(c.span.Limit, entries, c.span.LatestFirst)
	switch {
	case len(entries) < c.span.Limit:
		c.isExhausted = true
	case c.span.LatestFirst:
		c.span.Before = entries[len(entries)-1].Position
	default:
		c.span.After = entries[len(entries)-1].Position
	}
	return entries, nil
}
