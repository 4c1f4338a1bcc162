package push

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file gives a notification the shape of the client's version. A client of 0.3 gets the whole task
// each time, so for an agent that sends updates, the gateway keeps the task and applies them to it.

// readNotification tells a body's version by its shape, since agents do not all send that of their card.
func readNotification(body []byte) *view.Message {
	notification := view.Response(view.JSON, view.EventResult, body)
	if root := notification.Root(); !root.IsObject() || !root.Get("kind").Given() {
		return notification
	}
	notification.Release()
	return view.Response(view.Tagged03, view.EventResult, body)
}

// shape returns a notification as the hook's client takes it, or nil if its version has no place for
// it. Its bytes may be in out. The further records have to be saved with it.
func (r *Relay) shape(ctx context.Context, hook *Hook, sent *view.Message, out *buffer.Buffer) (shaped *view.Message, further []*sealed.Record, err error) {
	event, client := sent.Event(), hook.Version.Traits()
	isUnknown := event.Kind == view.UnknownEvent
	switch {
	case isUnknown && (sent.Form != client.NotificationForm || client.NotifiesWithTask || r.DropsUnknown):
		return nil, nil, nil
	case client.NotifiesWithTask && cmp.Or(event.TaskID(), hook.TaskID) == "":
		return nil, nil, nil
	case client.NotifiesWithTask:
		return r.wholeTask(ctx, hook, sent, out)
	case isUnknown, sent.Form == client.NotificationForm && sent.Body().Get(string(event.Kind)).IsObject():
		return sent.With(sent.Bytes()), nil, nil
	}
	shaped, err = r.write(client.NotificationForm, sent, out, func(w *view.Writer) { w.CopyEvent(sent) })
	return shaped, nil, err
}

// write makes a notification, with values from a source.
func (r *Relay) write(form view.Form, source *view.Message, out *buffer.Buffer, write func(*view.Writer)) (*view.Message, error) {
	out.Release()
	w := view.NewWriter(form, out)
	w.KeepsUnknown = !r.DropsUnknown
	write(w)
	if err := cmp.Or(w.Close(), source.Err()); err != nil {
		return nil, upstream.RequestError(err)
	}
	return view.Response(form, view.EventResult, out.Bytes()), nil
}

// fetchSettled asks the agent for the task of an update which says that this has settled. What the
// gateway has put together lacks any update that it has missed, so the agent's own task is the better.
func (r *Relay) fetchSettled(c Callback, sent *view.Message, out *buffer.Buffer) (fetched bool) {
	update := sent.Event()
	if update.Kind != view.StatusEvent || !view.Settled(update.Status().State) {
		return false
	}
	c.FetchTask(update.TaskID(), func(response *view.Message) *protocol.Error {
		if task := response.Event(); task.TaskID() == update.TaskID() && task.Status().State == update.Status().State {
			_, err := r.write(view.Tagged03, response, out, func(w *view.Writer) { w.CopyEvent(response) })
			fetched = err == nil
		}
		return nil
	})
	return fetched
}

// KeepTask gives a new hook its task as it stands, for later updates to build on.
func (g *Registration) KeepTask(ctx context.Context, task *view.Message, memory *buffer.Account) error {
	r, out := g.relay, memory.Buffer(buffer.Response, g.relay.MaxSize)
	defer out.Release()
	if _, err := r.write(view.Tagged03, task, &out, func(w *view.Writer) { w.CopyEvent(task) }); err != nil {
		return err
	}
	records, err := r.vault.Lookup(ctx, taskKey(g.Hook.record.Key))
	if err == nil {
		_, err = r.vault.Save(ctx, r.taskRecord(&records[0], g.Hook, out.Bytes(), task.Event())) // After a conflict, a callback has brought a later one.
	}
	return err
}

// keptAfterEnd is how long a task that has ended is kept, for updates that its end has overtaken.
const keptAfterEnd = time.Minute

func (r *Relay) taskRecord(record *sealed.Record, hook *Hook, content []byte, task view.Event) *sealed.Record {
	record.Owner, record.Index, record.Label, record.Content, record.Expires = hook.record.Owner, hook.record.Index, taskLabel, content, r.expiry(false)
	if view.Terminal(task.Status().State) {
		record.Expires = time.Now().Add(keptAfterEnd)
	}
	return record
}

// wholeTask is shape for a client of 0.3.
func (r *Relay) wholeTask(ctx context.Context, hook *Hook, sent *view.Message, out *buffer.Buffer) (shaped *view.Message, _ []*sealed.Record, _ error) {
	records, err := r.vault.Lookup(ctx, taskKey(hook.record.Key))
	if err != nil {
		return nil, nil, err
	}
	kept, event := &records[0], sent.Event()
	var before view.Value
	if kept.Label != "" {
		if err := checkLabel(*kept, taskLabel); err != nil {
			return nil, nil, err
		}
		task := view.Response(view.Tagged03, view.EventResult, kept.Content)
		defer task.Release()
		before = task.Body()
	} else if hook.IsOver && event.Kind != view.TaskEvent && !view.Terminal(event.Status().State) {
		return nil, nil, nil // which would show the task as begun anew
	}
	id := cmp.Or(event.TaskID(), hook.TaskID)

	write := func(w *view.Writer) { w.Event(view.TaskEvent, func() { writeUpdated(w, id, before, event) }) }
	if event.Kind == view.TaskEvent {
		write = func(w *view.Writer) { w.CopyEvent(sent) }
	}
	if event.Kind == view.TaskEvent && sent.Form == view.Tagged03 {
		shaped = sent.With(sent.Bytes())
	} else {
		shaped, err = r.write(view.Tagged03, sent, out, write)
	}
	if errors.Is(err, buffer.ErrTooLarge) {
		shaped, err = r.write(view.Tagged03, sent, out, func(w *view.Writer) { w.Event(view.TaskEvent, func() { writeSummary(w, id, before, event) }) })
	}
	if err != nil {
		return nil, nil, err
	}

	// An agent of 0.3 sends the whole task each time, so nothing has to be kept for it.
	if sent.Form == view.Tagged03 && event.Kind == view.TaskEvent && kept.Label == "" {
		return shaped, nil, nil
	}
	return shaped, []*sealed.Record{r.taskRecord(kept, hook, shaped.Bytes(), shaped.Event())}, nil
}
