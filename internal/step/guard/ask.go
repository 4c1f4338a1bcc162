package guard

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file has the services judge all that waits, in one call each.

const (
	// maxTexts is the most different texts in one call.
	maxTexts = 50_000
	// copiesOfText counts a text as it is asked about and as it is answered, each also in JSON.
	copiesOfText = 4
)

// batch is the texts of one call, each only once, with the places that they come from.
type batch struct {
	texts  []string
	index  map[string]int
	places []place
	held   buffer.Reservation
	size   int
	err    error
}

// place is a text of an event, or a part of a run.
type place struct {
	text     int
	event    *event
	position int
	run      *run
	offset   int
	isJoined bool
}

var errTooManyTexts = errors.New("too many texts")

// add takes a text, without what the detectors have found in it. Their spans count from an offset before it.
func (b *batch) add(p place, content []byte, found []span) {
	if b.err != nil || len(bytes.TrimSpace(content)) == 0 {
		return
	}
	b.size += sizeOfSpan / 2
	b.err = b.held.Resize(b.size + copiesOfText*len(content))
	if b.err != nil {
		return
	}
	if !utf8.Valid(content) {
		content = view.Printable(content)
	}
	text := masked(string(content), found, p.offset, func(s span) bool { return s.IsLocal })
	if strings.Contains(text, authn.LinkParameter) {
		text = linkSecret.ReplaceAllStringFunc(text, func(secret string) string { return strings.Repeat("*", len(secret)) })
	}
	known, isKnown := b.index[text]
	switch {
	case isKnown:
	case len(b.texts) == maxTexts:
		b.err = errTooManyTexts
	default:
		known, b.index[text], b.texts, b.size = len(b.texts), len(b.texts), append(b.texts, text), b.size+copiesOfText*len(text)
	}
	p.text = known
	b.places = append(b.places, p)
}

// linkSecret matches the secret of a link to a file, which a client may quote.
var linkSecret = regexp.MustCompile(authn.LinkParameter + `=[\w-]+`)

// masked returns a text with an asterisk for each byte of some spans, so that all offsets stay as they are.
func masked(text string, spans []span, offset int, hides func(span) bool) string {
	spans = overlapping(spans, offset, offset+len(text))
	if len(spans) == 0 {
		return text
	}
	content := []byte(text)
	for _, s := range spans {
		for i := max(0, s.Start-offset); hides(s) && i < min(len(content), s.End-offset); i++ {
			content[i] = '*'
		}
	}
	return string(content)
}

// askServices leaves nothing that waits unasked, apart from tails.
func (in *inspection) askServices() error {
	in.isUrgent, in.Unasked = false, 0
	if !in.Guards.haveService() {
		return nil
	}
	defer in.markAsked()
	if in.refuseIfDoomed() {
		return nil
	}
	b := &batch{index: map[string]int{}, held: in.memory.Reservation(in.side)}
	defer b.held.Release()
	if err := in.collect(b); err != nil {
		return err
	}
	for _, g := range in.Guards {
		switch {
		case g.Service == nil:
		case errors.Is(b.err, errTooManyTexts):
			in.refuseWaiting(refusal{Guard: g.Name, Kind: kindTooMany})
		case b.err != nil:
			return b.err
		case len(b.texts) == 0 || !in.ask(g, b):
			return in.lacksMemory
		}
	}
	return in.lacksMemory
}

func (in *inspection) markAsked() {
	for _, r := range in.Runs {
		r.Seen = max(r.Seen, r.Ready)
	}
	for _, e := range in.Waiting {
		e.NeedsAsking = false
	}
}

// refuseIfDoomed spares the services a lone event that a detector refuses, and reports whether there is one.
func (in *inspection) refuseIfDoomed() bool {
	if len(in.Waiting) != 1 {
		return false
	}
	e := in.Waiting[0]
	note := func(spans []span) {
		if i := slices.IndexFunc(spans, func(s span) bool { return s.Finding.Refuses && !s.IsMarked }); i >= 0 && e.Refusal == nil {
			e.Refusal = &refusal{Guard: spans[i].Finding.Guard, Kind: spans[i].Finding.Kind, IsCounted: true}
		}
	}
	for _, r := range in.Runs {
		note(overlapping(r.Found, r.Released, r.Ready))
	}
	for _, spans := range e.Edits {
		note(spans)
	}
	return e.Refusal != nil
}

// collect fills a batch with what the services have not seen.
func (in *inspection) collect(b *batch) error {
	for _, r := range in.Runs {
		if r.Ready <= r.Seen {
			continue
		}
		// What lies between two breaks is asked about by itself too. Single tokens are not, as they mislead services.
		start := 0
		for _, end := range append(slices.Clip(r.Breaks), r.Ready) {
			end = min(end, r.Ready)
			if end > r.Seen && end-start < r.Ready {
				b.add(place{run: r, offset: start}, r.Text[start:end], r.Found)
			}
			start = end
		}
		b.add(place{run: r, isJoined: true}, r.Text[:r.Ready], r.Found)
	}
	held := in.memory.Reservation(in.side)
	defer held.Release()
	for _, e := range in.Waiting {
		if !e.NeedsAsking {
			continue
		}
		position := -1
		err := e.reply.Message.EditTexts(&held, func(text view.Text) ([]byte, error) {
			position++
			if _, isChunk := slices.BinarySearch(e.Chunks, position); !isChunk {
				b.add(place{event: e, position: position}, text.Content, e.Edits[position])
			}
			return nil, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ask has one service judge a batch, and reports whether that may still pass.
func (in *inspection) ask(g *Guard, b *batch) (passes bool) {
	ctx, cancel := context.WithTimeout(in.ctx, g.Timeout)
	defer cancel()
	verdict, err := g.Service.Inspect(ctx, in.Call, b.texts)
	var found [][]span
	if err == nil && !verdict.Blocked {
		found, err = g.spansOf(verdict.Findings, b.texts)
	}
	switch {
	case err != nil && in.ctx.Err() != nil: // The client has left, which is no failure of the service.
		in.refuseWaiting(refusal{Guard: g.Name, cause: in.ctx.Err()})
	case err != nil:
		in.OnFailure(g.Name, err)
		if g.PassesOnFailure {
			return true
		}
		in.refuseWaiting(refusal{Guard: g.Name, cause: err})
	case verdict.Blocked:
		in.refuseWaiting(refusal{Guard: g.Name, Kind: kindBlocked})
	default:
		in.note(b, found)
		return true
	}
	return false
}

// note gives each place the spans of its text. The next service gets the texts without those.
func (in *inspection) note(b *batch, found [][]span) {
	var alone []span // those of the chunks of the run whose joined text comes next
	for _, p := range b.places {
		spans := found[p.text]
		if len(spans) > 0 && in.grow(len(spans)*sizeOfSpan) != nil {
			return
		}
		switch r := p.run; {
		case r == nil:
			p.event.addEdits(p.position, spans)
		case !p.isJoined:
			for _, s := range spans {
				if p.offset+s.End > r.Released {
					alone = append(alone, s.shifted(p.offset))
				}
			}
		default:
			r.Found, alone = merged(append(r.Found, alone...)), nil
			spans = slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return s.End <= r.Released || r.onlyAddsNeighbour(s) })
			r.Found = merged(append(r.Found, spans...))
		}
	}
	for i, spans := range found {
		b.texts[i] = masked(b.texts[i], spans, 0, func(span) bool { return true })
	}
}

// validKind bounds what a service can put into logs, metrics and errors.
var validKind = regexp.MustCompile(`^[a-z_]{1,40}$`)

// spansOf checks a service's findings, and returns the merged spans of each text.
func (g *Guard) spansOf(findings []guardservice.Finding, texts []string) ([][]span, error) {
	found := make([][]span, len(texts))
	for _, f := range findings {
		if f.Text < 0 || f.Text >= len(texts) || f.Start < 0 || f.Start >= f.End || f.End > len(texts[f.Text]) ||
			!utf8.RuneStart(texts[f.Text][f.Start]) || f.End < len(texts[f.Text]) && !utf8.RuneStart(texts[f.Text][f.End]) {
			return nil, errors.New("it has found something that is not in the texts")
		}
		s := span{Start: f.Start, End: f.End, Finding: Finding{g.Name, "other", !g.Redacts}}
		if validKind.MatchString(f.Kind) {
			s.Finding.Kind = f.Kind
		}
		s.Replacement = marker(s.Finding.Kind)
		if f.Replacement != nil {
			s.Replacement = strings.ToValidUTF8(*f.Replacement, "\ufffd")
		}
		found[f.Text] = append(found[f.Text], s)
	}
	for i, spans := range found {
		found[i] = merged(spans)
	}
	return found, nil
}
