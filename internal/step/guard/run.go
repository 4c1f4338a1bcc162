package guard

import (
	"bytes"
	"slices"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/step/guard/detect"
)

// This file searches the chunks of one text together, and holds back its tail.

const (
	// lookBehind is how much of a run is kept after it has left. It shows where a word begins, and what labels a number.
	lookBehind = 64
	// serviceTail is how much text waits although a service has seen it, as it may begin something of several words.
	serviceTail = 64
	// longChunk is above the length of most of a model's tokens.
	longChunk = 8
)

// run is the end of a text that comes in chunks. All offsets point into Text.
type run struct {
	Key        string
	IsArtifact bool
	Text       []byte
	// Pieces are those that have not left, in their order.
	Pieces []piece
	// Seams are where one chunk meets the next, and a value may begin or end although a word goes on.
	Seams []int
	// Breaks are where a chunk begins that may have nothing to do with the one before it.
	Breaks []int
	// EndsWithWords says that the latest chunk has letters, and EndsLong that it is longer than a model's token.
	EndsWithWords, EndsLong bool
	// Found is merged.
	Found []span
	// The detectors have had the text up to Searched, and have settled it up to Open. They let it leave up to Ready.
	Searched, Open, Ready int
	// The services have had it up to Seen, and it has left up to Released.
	Seen, Released int
	Updated        time.Time
	// IsPaused says that no more text is awaited for now, and IsClosed that none will come.
	IsPaused, IsClosed bool
	// KeepsWholeTail says that more has been cut off than is likely to begin a value.
	KeepsWholeTail bool
	// Pattern is an event like the one that the tail was cut from.
	Pattern []byte
}

// piece is the text of one chunk.
type piece struct {
	// Event is the number of the event that has it. It is 0 for a tail that has been cut off and has no event yet.
	Event int
	// Position is that among the event's texts, and Part that among its parts.
	Position, Part int
	// Holder is the same for the parts of one message, and 0 for those of an artifact.
	Holder int
	// Length is that of the chunk. It is more than End - Start if a tail has been cut off.
	Start, End, Length int
}

// anyKind tells the tails for services, as it is not known what those look for. Only a config with one compiles it.
var anyKind = sync.OnceValue(func() *detect.Detector { return detect.Builtin(detect.Kinds...) })

// tailOf returns that of a run.
func (in *inspection) tailOf(r *run) detect.Tail {
	from, text, seams := r.unsettled()
	tail := detect.NoTail(text)
	for _, g := range in.Guards {
		if g.Detector != nil {
			tail = tail.Or(g.Detector.Tail(text, seams))
		}
	}
	if in.Guards.haveService() {
		tail = tail.Or(anyKind().Tail(text, seams))
	}
	return detect.Tail{Possible: from + tail.Possible, Likely: from + tail.Likely}
}

// unsettled returns the text that the detectors still have to look at, with its offset and its own seams.
func (r *run) unsettled() (from int, text []byte, seams []int) {
	from = max(0, r.Open-lookBehind)
	return from, r.Text[from:], after(r.Seams, from)
}

// after returns the offsets that come after one, counted from there.
func after(offsets []int, from int) (later []int) {
	for _, offset := range offsets {
		if offset > from {
			later = append(later, offset-from)
		}
	}
	return later
}

// search has the detectors look at a text, which has a key or seams or neither. If it holds too many values, what
// waits is refused.
func (in *inspection) search(text, key []byte, seams []int) (spans []span) {
	for _, g := range in.Guards {
		if g.Detector == nil {
			continue
		}
		matches, err := g.Detector.Find(text, key, seams)
		if err != nil {
			in.refuseWaiting(refusal{Guard: g.Name, Kind: kindTooMany})
		}
		if len(matches) > 0 && in.grow(len(matches)*sizeOfSpan) != nil {
			return nil
		}
		for _, m := range matches {
			spans = append(spans, span{Start: m.Start, End: m.End, Replacement: marker(m.Kind), Finding: Finding{g.Name, m.Kind, !g.Redacts}, IsLocal: true})
		}
	}
	return merged(spans)
}

func marker(kind string) string { return "[" + kind + "]" }

// refuseWaiting refuses all events that wait, unless they have a refusal.
func (in *inspection) refuseWaiting(why refusal) {
	for _, e := range in.Waiting {
		if e.Refusal == nil && (e.reply.Message != nil || e.IsRest) {
			e.Refusal = new(why)
			why.IsCounted = true
		}
	}
}

// extend adds a chunk of the latest event to a run, which takes its content over.
func (in *inspection) extend(r *run, p piece, content []byte) {
	hasWords := bytes.ContainsFunc(content, unicode.IsLetter)
	if last := len(r.Text) - 1; last >= 0 && r.Text[last] != ' ' && content[0] != ' ' {
		// A number may end with a message that has words, as that is more than a model's token.
		if !detect.SplitsNumber(r.Text, content) || !r.IsArtifact && (hasWords || r.EndsWithWords) {
			r.Seams = append(r.Seams, len(r.Text))
		}
	}
	isLong := len(content) >= longChunk
	before, _ := utf8.DecodeLastRune(r.Text)
	first, _ := utf8.DecodeRune(content)
	if len(r.Text) > 0 && (isLong || r.EndsLong || unicode.IsLower(before) && unicode.IsUpper(first)) {
		r.Breaks = append(r.Breaks, len(r.Text))
	}
	r.EndsWithWords, r.EndsLong = hasWords, isLong
	p.Start, p.End, p.Length = len(r.Text), len(r.Text)+len(content), len(content)
	r.Pieces, r.IsPaused, r.Updated, in.LatestRun = append(r.Pieces, p), false, time.Now(), r.Key
	if r.Text == nil {
		r.Text = content
	} else {
		r.Text = append(r.Text, content...)
	}
}

// settle searches what a run has got since it was last settled. With isFinal, a value at its very end counts too.
// So does one that is whole in one chunk, whatever the chunks around it say.
func (in *inspection) settle(r *run, isFinal bool) {
	from, text, seams := r.unsettled()
	var alone []span
	for _, p := range slices.Backward(r.Pieces) {
		if p.End <= r.Searched {
			break
		}
		if p.End-p.Start == len(r.Text) && isFinal { // which is the search below
			continue
		}
		for _, s := range in.search(r.Text[p.Start:p.End], nil, nil) {
			alone = append(alone, s.shifted(p.Start))
		}
	}
	r.Found, r.Searched = merged(append(r.Found, alone...)), len(r.Text)

	joined, open := in.search(text, nil, seams), len(r.Text)
	if !r.IsClosed {
		open = in.tailOf(r).Possible
	}
	for _, s := range slices.Backward(joined) {
		if from+s.End > open {
			open = min(open, from+s.Start)
		}
	}
	r.Open = max(r.Open, open, len(r.Text)-detect.MaxSecretTail)
	joined = slices.DeleteFunc(joined, func(s span) bool {
		s = s.shifted(from)
		return s.End <= r.Released || s.Start >= r.Open && !isFinal || r.onlyAddsNeighbour(s)
	})
	for _, s := range joined {
		r.Found = append(r.Found, s.shifted(from))
	}
	r.Found, r.Ready = merged(r.Found), max(r.Open, r.Released)
}

// onlyAddsNeighbour reports whether a span is a value in one part of a message, together with a word of the next.
// Unlike those of an artifact, such parts are seldom chunks.
func (r *run) onlyAddsNeighbour(s span) bool {
	pieceAt := func(offset int) int {
		i, _ := slices.BinarySearchFunc(r.Pieces, offset, func(p piece, at int) int { return p.End - at - 1 })
		return min(i, len(r.Pieces)-1)
	}
	first, last := pieceAt(s.Start), pieceAt(s.End-1) // which are both -1 without pieces
	return first != last && r.Pieces[first].Holder != 0 && r.Pieces[first].Holder == r.Pieces[last].Holder &&
		r.Pieces[first].Event == r.Pieces[last].Event && len(overlapping(r.Found, s.Start, s.End)) > 0
}

// close says that a run has no more text.
func (in *inspection) close(r *run) {
	if !r.IsClosed {
		in.resume(r)
		r.IsClosed, in.isUrgent = true, true
		in.settle(r, true)
	}
}

// abandon closes a run whose text may have gone on. An ellipsis takes the place of a tail that is likely to begin a value.
func (in *inspection) abandon(r *run) {
	if r.IsClosed {
		return
	}
	in.resume(r)
	if start := in.likelyTail(r); start < len(r.Text) {
		r.Found = merged(append(r.Found, span{Start: start, End: len(r.Text), Replacement: "…", IsLocal: true}))
	}
	in.close(r)
}

// pause lets a run's chunks leave without its tail. The latest artifact keeps all of that back, as its client
// joins the chunks anyway. Other runs keep only a likely one: a status message would be garbled without its last word.
func (in *inspection) pause(r *run, isLatest bool) {
	if r.IsPaused || r.IsClosed {
		return
	}
	cut := r.Ready
	r.KeepsWholeTail = isLatest && r.IsArtifact && cut < len(r.Text)
	if !r.KeepsWholeTail {
		cut = in.likelyTail(r)
	}
	for i := range r.Pieces {
		r.Pieces[i].Start, r.Pieces[i].End = min(r.Pieces[i].Start, cut), min(r.Pieces[i].End, cut)
	}
	if cut < len(r.Text) {
		r.Pieces = append(r.Pieces, piece{Start: cut, End: len(r.Text)})
	}
	r.Ready, r.IsPaused, in.isUrgent = cut, true, true
}

// likelyTail takes a run's text as it is, and returns the offset from which that is likely to begin a further value.
func (in *inspection) likelyTail(r *run) int {
	in.settle(r, true)
	start := max(r.Ready, in.tailOf(r).Likely)
	// What has been found need not wait, as whatever continues it is taken out too.
	if found := overlapping(r.Found, start, len(r.Text)); len(found) > 0 {
		start = found[len(found)-1].End
		if len(r.Text)-start <= detect.ShortTail {
			return len(r.Text)
		}
	}
	return start
}

// resume gives a tail that has been cut off an event, which waits as any other does.
func (in *inspection) resume(r *run) {
	if last := len(r.Pieces) - 1; last >= 0 && r.Pieces[last].Event == 0 {
		r.Pieces[last].Event = in.enqueue(&event{IsRest: true}).Number
		r.KeepsWholeTail, r.IsPaused, r.Updated = false, false, time.Now()
	}
}

// keepLikelyTail lets the rest of a whole tail go.
func (in *inspection) keepLikelyTail(r *run) {
	if r.KeepsWholeTail {
		in.resume(r)
		in.pause(r, false)
	}
}

// holdsBack reports whether the first event that waits has a piece that may not leave yet.
func (r *run) holdsBack(e *event, hasService bool) bool {
	limit := r.Ready
	if hasService && (r.IsPaused || r.IsClosed) {
		limit = min(limit, r.Seen)
	} else if hasService {
		limit = min(limit, r.Seen-serviceTail)
	}
	for _, p := range r.Pieces {
		if p.Event != e.Number {
			break
		} else if p.End > limit && p.End > p.Start {
			return true
		}
	}
	return false
}

// releasePieces turns what has been found in the pieces of the first event into its edits. It notes the last
// part that loses a tail.
func (in *inspection) releasePieces(r *run, e *event, cut map[int]*run) error {
	lastCut := -1
	for ; len(r.Pieces) > 0 && r.Pieces[0].Event == e.Number; r.Pieces = r.Pieces[1:] {
		p := r.Pieces[0]
		var edits []span
		found := overlapping(r.Found, p.Start, p.End)
		for i, s := range found {
			s.Start, s.End = max(s.Start, p.Start)-p.Start, min(s.End, p.End)-p.Start
			if s.IsMarked {
				s = span{Start: s.Start, End: s.End}
			}
			edits, found[i].IsMarked = append(edits, s), true
		}
		r.Released = max(r.Released, p.End)
		if e.IsRest {
			e.addEdits(0, edits) // so that they are counted
			if err := in.writeRest(e, r, r.Text[p.Start:p.End], edits); err != nil {
				return err
			}
			continue
		}
		if p.End-p.Start < p.Length {
			edits, lastCut = append(edits, span{Start: p.End - p.Start, End: p.Length}), p.Part
		}
		e.addEdits(p.Position, edits)
	}
	if lastCut >= 0 {
		r.Pattern, cut[lastCut] = nil, r
	}
	return nil
}

// trim drops the text that is neither waiting nor needed to understand what is.
func (r *run) trim() {
	by := min(r.Released, r.Open) - lookBehind
	if by < lookBehind {
		return
	}
	r.Text, r.Seams, r.Breaks = bytes.Clone(r.Text[by:]), after(r.Seams, by), after(r.Breaks, by)
	r.Released, r.Open, r.Ready, r.Searched, r.Seen = r.Released-by, r.Open-by, r.Ready-by, r.Searched-by, r.Seen-by
	for i := range r.Pieces {
		r.Pieces[i].Start, r.Pieces[i].End = r.Pieces[i].Start-by, r.Pieces[i].End-by
	}
	r.Found = slices.Clone(overlapping(r.Found, by, by+len(r.Text)))
	for i, s := range r.Found {
		r.Found[i].Start, r.Found[i].End = max(0, s.Start-by), s.End-by
	}
}
