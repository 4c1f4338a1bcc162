package ownership

import (
	"context"
	"errors"
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxListRequest limits a ListTasks request, which is sent again for each page.
const maxListRequest = 32 << 10

// Upstream shows a caller only its own tasks. It records the ids in each message
// before that goes on, and answers ListTasks itself.
type Upstream struct {
	Agent  upstream.Upstream
	Ledger *Ledger
	// OnTask is told of each task that a response is about.
	OnTask func(id string)
}

// Do implements [upstream.Upstream].
func (u *Upstream) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	switch op := request.Call.Operation; {
	case op == protocol.ListTasks:
		return u.list(request, to)
	case op.YieldsIDs():
		request.ReadsResponse = true
		to = &recorder{Receiver: to, owner: u, ctx: request.HTTP.Context(), call: request.Call}
	}
	return u.Agent.Do(request, to)
}

// recorder lets a message through once its ids are stored as the caller's.
type recorder struct {
	upstream.Receiver
	owner *Upstream
	ctx   context.Context
	call  *protocol.Call
	head  upstream.Head
}

func (r *recorder) Begin(head upstream.Head) {
	r.head = head
	r.Receiver.Begin(head)
}

func (r *recorder) Relay(m upstream.Message) *protocol.Error {
	if len(m.Data) == 0 && r.head.Framing == upstream.Events { // a comment says nothing
		return r.Receiver.Relay(m)
	}
	ids, err := r.call.ReadIDs(m.Data)
	if err != nil && r.head.Succeeded() { // an HTTP error may be any text
		return protocol.Unreadable(err)
	}
	if err := r.owner.Ledger.Learn(r.ctx, ids); err != nil {
		return err
	}
	if len(ids.Tasks) > 0 {
		r.owner.OnTask(ids.Tasks[0])
	}
	return r.Receiver.Relay(m)
}

// errRelayed stops a list whose client has been given the agent's own error.
var errRelayed = protocol.Errorf(protocol.Internal, "the agent's error was passed on")

func (u *Upstream) list(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if request.Body.Len() > maxListRequest {
		return protocol.Errorf(protocol.TooLarge, "a ListTasks request may have %d bytes", maxListRequest)
	}
	// kept covers the tasks in the caller's page, and fetched the agent's latest page.
	kept, fetched := request.Memory.Reservation(buffer.Response), request.Memory.Reservation(buffer.Response)
	defer kept.Release()
	defer fetched.Release()
	page, refusal := u.Ledger.List(request.HTTP.Context(), request.Call, &kept, func(query protocol.PageQuery) (protocol.Page, *protocol.Error) {
		return u.fetchPage(request, query, &fetched, to)
	})
	if refusal == errRelayed {
		return nil
	} else if refusal != nil {
		return refusal
	}

	// From here on, fetched covers the encoded page.
	if err := fetched.Resize(sizeOf(page.Tasks)); err != nil {
		return upstream.ResponseMemoryError(err)
	}
	result, err := request.Call.EncodePage(page)
	if err != nil {
		return protocol.Unreadable(err)
	}
	kept.Release()
	to.Header().Set("Cache-Control", "private, no-store")
	return to.Result(result)
}

// fetchPage asks for one page of the agent's list, which holds everyone's tasks.
func (u *Upstream) fetchPage(list *upstream.Request, query protocol.PageQuery, memory *buffer.Reservation, client upstream.Receiver) (protocol.Page, *protocol.Error) {
	memory.Release()
	r, content, err := list.Call.PageRequest(list.HTTP, list.Body.Bytes(), query)
	if err != nil {
		return protocol.Page{}, protocol.Unreadable(err)
	}
	body := list.Memory.Buffer(buffer.Request, len(content))
	defer body.Release()
	if _, err := body.Write(content); err != nil {
		return protocol.Page{}, upstream.RequestMemoryError(err)
	}

	var page *protocol.Page
	question := upstream.Question{
		Request: upstream.Request{Call: list.Call, HTTP: r, Body: &body, Memory: list.Memory},
		OnResult: func(result []byte, _ http.Header) *protocol.Error {
			err := memory.Resize(len(result))
			if err == nil {
				page = new(protocol.Page)
				*page, err = list.Call.ReadPage(result)
			}
			return upstream.ResponseMemoryError(err)
		},
	}
	// The error for a later page could quote its token, which is not the caller's.
	if query.Token == "" {
		question.ErrorsTo = client
	}
	switch refusal := upstream.Ask(u.Agent, question); {
	case refusal != nil && refusal.FromAgent && query.Token != "":
		return protocol.Page{}, protocol.Unreadable(errors.New("the agent refused its own page token"))
	case refusal != nil:
		return protocol.Page{}, refusal
	case page == nil:
		return protocol.Page{}, errRelayed
	}
	return *page, nil
}
