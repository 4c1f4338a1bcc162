package guard

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file takes a message into an inspection. Its chunks go to their runs, and each other text is searched by itself.

// holder is a message or an artifact.
type holder struct {
	view.Value
	event view.Event
	// key names its run.
	key        string
	isArtifact bool
	chunks     []*chunk
}

// chunk is a part whose content may go on with that of the part before it.
type chunk struct {
	// index is its place among the parts of its message, and offset that of its content in the bytes.
	index, offset int
	// content is nil unless that has turned out to be one text, which then has a position among those of the message.
	content  []byte
	position int
}

// statusKey names the run of the agent's messages.
const statusKey = "status"

// layout has the holders of a message in the order in which they were said.
type layout []holder

// withoutLoners leaves out each text that has ended and is the only one of its run. Those are most, and need no run.
func (l layout) withoutLoners(isRequest bool) (kept layout) {
	for i, h := range l {
		hasNeighbour := i > 0 && l[i-1].key == h.key || i+1 < len(l) && l[i+1].key == h.key
		if len(h.chunks) > 1 || hasNeighbour || !isRequest && !endsText(h.event) {
			kept = append(kept, h)
		}
	}
	return kept
}

// byOffset returns each chunk under the offset of its content.
func (l layout) byOffset() map[int]*chunk {
	if len(l) == 0 {
		return nil
	}
	chunks := map[int]*chunk{}
	for _, h := range l {
		for _, c := range h.chunks {
			chunks[c.offset] = c
		}
	}
	return chunks
}

// layOut charges each holder and each chunk, and stops if that fails.
func layOut(message *view.Message, isRequest bool, charge func(size int) error) (l layout, err error) {
	parts := 0
	add := func(h holder) bool {
		if !h.IsObject() {
			return true
		}
		err = charge(sizeOfSpan + len(h.key))
		for part := range h.Get("parts").Elements() {
			if content := chunkContent(part); content.IsText() && err == nil {
				h.chunks, err = append(h.chunks, &chunk{index: parts, offset: content.Offset()}), charge(sizeOfSpan)
			}
			parts++
		}
		l = append(l, h)
		return err == nil
	}
	if isRequest {
		if params := message.Body(); params.IsObject() {
			add(holder{Value: params.Get("message"), key: statusKey})
		}
		return l, err
	}
	prefix, count := "", 0 // The tasks of a page have runs of their own.
	for event := range message.Events() {
		for said := range event.Messages() {
			if !add(holder{Value: said, event: event, key: prefix + statusKey}) {
				return l, err
			}
		}
		for artifact := range event.Artifacts() {
			if artifact.IsObject() && !add(holder{Value: artifact, event: event, key: prefix + artifactKey(artifact), isArtifact: true}) {
				return l, err
			}
		}
		count++
		prefix = strconv.Itoa(count)
	}
	return l, nil
}

func artifactKey(artifact view.Value) string {
	return "artifact " + strings.ToValidUTF8(artifact.Get("artifactId").TextUpTo(view.MaxID), "")
}

// chunkContent returns the text of a part, or the bytes of its file.
func chunkContent(part view.Value) view.Value {
	if !part.IsObject() {
		return view.Value{}
	}
	content := part.Get("text")
	if file := part.Get("file"); content.Blank() && file.IsObject() {
		return file.Get("raw")
	} else if content.Blank() {
		return part.Get("raw")
	}
	return content
}

// add gives a reply its place in the queue, and has the detectors search it.
func (in *inspection) add(reply upstream.Reply) error {
	e, message := &event{reply: reply, isBorrowed: true}, reply.Message
	if message == nil {
		in.enqueue(e)
		return nil
	}
	var l layout
	var err error
	if reply.Failure == nil {
		l, err = layOut(message, in.side == buffer.Request, in.grow)
	}
	if err != nil {
		return err
	}
	if in.call == nil {
		l = l.withoutLoners(in.side == buffer.Request)
	} else { // An error is never an event of a stream, but is inspected alone.
		in.prepareRuns(message.Event(), l)
		e.State = message.Event().State()
	}
	in.enqueue(e)
	size, err := in.readTexts(e, l)
	if err != nil {
		return err
	}
	if size > 0 && in.Guards.haveService() {
		if in.Unasked == 0 {
			in.UnaskedSince = time.Now()
		}
		e.NeedsAsking, in.Unasked = true, in.Unasked+size
	}
	in.addChunks(e, l)
	return in.lacksMemory
}

// prepareRuns ends the runs that an event of a stream ends, and resumes those that it continues. So the tails
// that have been cut off get their places before it.
func (in *inspection) prepareRuns(event view.Event, l layout) {
	hasText := slices.ContainsFunc(l, func(h holder) bool { return len(h.chunks) > 0 })
	endsAll := event.Kind == view.MessageEvent || view.Settled(event.State())
	for _, r := range in.Runs {
		i := slices.IndexFunc(l, func(h holder) bool { return h.key == r.Key })
		isReplaced := event.Kind == view.TaskEvent && (i >= 0 || !r.IsArtifact) || i >= 0 && r.IsArtifact && !event.Get("append").Bool(false)
		switch {
		case r.IsClosed:
		case isReplaced && r.Key != artifactKey(view.Value{}) && (r.IsArtifact || !endsAll): // Artifacts without ids are not one and the same.
			in.abandon(r)
		case isReplaced || endsAll && i < 0:
			in.close(r)
		case i >= 0:
			in.resume(r)
		case hasText:
			in.keepLikelyTail(r)
		}
	}
}

// readTexts searches each text that is no chunk, and copies the others. It returns the size of them all.
func (in *inspection) readTexts(e *event, l layout) (size int, _ error) {
	held, position, chunks := in.memory.Reservation(in.side), -1, l.byOffset()
	defer held.Release()
	err := e.reply.Message.EditTexts(&held, func(text view.Text) ([]byte, error) {
		position++
		size += len(text.Content)
		switch c := chunks[text.At]; {
		case text.IsUnreadable:
			if name := in.Guards.RefusingUnreadable(); name != "" && e.Refusal == nil {
				e.Refusal = &refusal{Guard: name, Kind: kindUnreadable}
			}
		case c != nil:
			if err := in.grow(len(text.Content)); err != nil {
				return nil, err
			}
			c.content, c.position = bytes.Clone(text.Content), position
			e.Chunks = append(e.Chunks, position)
		default:
			e.addEdits(position, in.search(text.Content, text.Key, nil))
		}
		return nil, nil
	})
	return size, err
}

// addChunks gives the chunks of an event to their runs.
func (in *inspection) addChunks(e *event, l layout) {
	if len(l) == 0 {
		return
	}
	open := map[string]*run{}
	for _, r := range in.Runs {
		if !r.IsClosed {
			open[r.Key] = r
		}
	}
	var holders []holder
	for i, h := range l {
		if i == 0 || !e.noteTwins(l[i-1], h) {
			holders = append(holders, h)
		}
	}
	var touched []*run
	for i, h := range holders {
		// A user's message stands by itself, and so does each artifact of a task.
		standsAlone := !h.isArtifact && (in.side == buffer.Request || h.IsUsers())
		r := open[h.key]
		if r != nil && (standsAlone || h.isArtifact && h.event.Kind == view.TaskEvent) {
			in.close(r)
		}
		for _, c := range h.chunks {
			if len(c.content) == 0 {
				continue
			}
			if r == nil || r.IsClosed {
				r = &run{Key: h.key, IsArtifact: h.isArtifact}
				in.Runs, open[h.key] = append(in.Runs, r), r
			}
			p := piece{Event: e.Number, Position: c.position, Part: c.index}
			if !h.isArtifact {
				p.Holder = i + 1
			}
			in.extend(r, p, c.content)
		}
		isLast := i+1 == len(holders) || holders[i+1].key != h.key
		switch {
		case r == nil:
		case standsAlone || h.event.Get("lastChunk").Bool(false) || isLast && endsText(h.event):
			in.close(r)
		case isLast || h.isArtifact:
			touched = append(touched, r)
		}
	}
	in.settleAll(touched, l[0].event.Kind == view.TaskEvent)
}

// endsText reports whether nothing more is to come after an event. An agent that gives a task no state will give no other.
func endsText(event view.Event) bool {
	state := event.State()
	return event.Kind == view.MessageEvent || view.Settled(state) || event.Kind == view.TaskEvent && state == 0
}

// settleAll searches the runs that have got text. A whole task does not wait for what follows it.
func (in *inspection) settleAll(touched []*run, isTask bool) {
	if in.call == nil { // The end of the inspection comes next.
		return
	}
	open := slices.DeleteFunc(slices.Clone(in.Runs), func(r *run) bool { return r.IsClosed })
	slices.SortStableFunc(open, func(a, b *run) int { return b.Updated.Compare(a.Updated) })
	for _, r := range open[min(len(open), maxRuns):] {
		in.close(r)
	}
	for _, r := range touched {
		if isTask {
			in.pause(r, false)
		} else if !r.IsClosed {
			in.settle(r, false)
		}
	}
}

// noteTwins reports whether a message repeats the one before it, as a status does the end of the history in the
// JavaScript SDK. Its texts are then edited as those of the first.
func (e *event) noteTwins(first, second holder) bool {
	if second.isArtifact || first.key != second.key || len(first.chunks) == 0 {
		return false
	}
	id, status := second.Get("messageId"), second.event.Get("status").Get("message")
	if id.Blank() || !bytes.Equal(id.Raw(), first.Get("messageId").Raw()) || !status.Given() || status.Offset() != second.Offset() ||
		!slices.EqualFunc(first.chunks, second.chunks, func(a, b *chunk) bool { return len(a.content) > 0 && bytes.Equal(a.content, b.content) }) {
		return false
	}
	if e.Twins == nil {
		e.Twins = map[int]int{}
	}
	for i, c := range second.chunks {
		e.Twins[c.position] = first.chunks[i].position
	}
	return true
}
