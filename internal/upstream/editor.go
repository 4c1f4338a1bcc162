package upstream

import (
	"cmp"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Editor is a step that reads and changes messages, in whichever binding and version they come.
// A message that it does not edit goes on byte for byte, and one that cannot be read not at all.
type Editor struct {
	Next Upstream
	// Request is given the message in a request's body, and Response each message of a response.
	// Either may be nil. An error refuses the call.
	Request, Response func(*view.Message) *protocol.Error
}

// Do implements [Upstream].
func (e *Editor) Do(request *Request, to Receiver) *protocol.Error {
	if e.Request != nil && request.Body != nil && request.Body.Len() > 0 {
		if err := e.editRequest(request); err != nil {
			return err
		}
	}
	if e.Response == nil {
		return e.Next.Do(request, to)
	}
	request.ReadsResponse = true
	return e.Next.Do(request, &editingReceiver{Receiver: to, edit: e.Response, request: request})
}

func (e *Editor) editRequest(request *Request) *protocol.Error {
	message := request.Message
	if err := cmp.Or(e.Request(message), RequestError(message.Err())); err != nil || !message.Edited() {
		return err
	}
	return request.Rewrite(message)
}

// Rewrite gives a request another body: a message in its form, with any edits.
func (r *Request) Rewrite(message *view.Message) *protocol.Error {
	body := r.Memory.Buffer(buffer.Request, r.MaxMessage)
	edited, err := r.Call.WriteRequest(&body, func(w *view.Writer) { w.CopyEdited(message) })
	r.Release()
	*r.Body, r.Message = body, edited
	return RequestError(err)
}

type editingReceiver struct {
	Receiver
	edit    func(*view.Message) *protocol.Error
	request *Request
}

func (r *editingReceiver) Receive(reply Reply) *protocol.Error {
	message := reply.Message
	if message == nil || message.IsEmpty() || reply.Failure != nil && message.Err() != nil { // an HTTP error may be any text
		return r.Receiver.Receive(reply)
	}
	if err := cmp.Or(r.edit(message), ResponseError(message.Err())); err != nil {
		return err
	}
	if message.Edited() {
		out := r.request.Memory.Buffer(buffer.Response, r.request.MaxMessage)
		defer out.Release()
		if err := out.Append(message.EditedSize(), message.AppendEdited); err != nil {
			return ResponseError(err)
		}
		reply.Message, reply.IsMade = message.With(out.Bytes()), true
	}
	return r.Receiver.Receive(reply)
}
