package upstream

import (
	"bytes"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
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
	if err := e.Request(message); err != nil {
		return err
	}
	if message.Err() != nil || !message.Edited() {
		return RequestError(message.Err())
	}
	framing := OneBody
	if request.Call.Binding == protocol.GRPC {
		framing = GRPCFrames
	}
	body := request.Memory.Buffer(buffer.Request, request.MaxMessage)
	edited, err := rewrite(message, framing, nil, &body)
	request.Release()
	*request.Body, request.Message = body, edited
	return RequestError(err)
}

type editingReceiver struct {
	Receiver
	edit    func(*view.Message) *protocol.Error
	request *Request
	framing Framing
}

func (r *editingReceiver) Begin(head Head) {
	r.framing = head.Framing
	r.Receiver.Begin(head)
}

func (r *editingReceiver) Receive(reply Reply) *protocol.Error {
	message := reply.Message
	if message == nil || reply.Failure != nil && message.Err() != nil { // an HTTP error may be any text
		return r.Receiver.Receive(reply)
	}
	switch err := r.edit(message); {
	case err != nil:
		return err
	case message.Err() != nil:
		return ResponseError(message.Err())
	case !message.Edited():
		return r.Receiver.Receive(reply)
	}

	out := r.request.Memory.Buffer(buffer.Response, r.request.MaxMessage)
	defer out.Release()
	edited, err := rewrite(message, r.framing, reply.Wire, &out)
	if err != nil {
		return ResponseError(err)
	}
	if r.framing == OneBody && !reply.IsMade { // these describe the agent's bytes
		for _, name := range [...]string{"Content-Length", "Etag", "Content-Digest", "Repr-Digest"} {
			delete(r.Header(), name)
		}
	}
	reply.Wire, reply.Message = out.Bytes(), edited
	return r.Receiver.Receive(reply)
}

// rewrite writes a message with its edits and its framing, and returns a view of it. An event
// keeps the other fields that it had on the wire.
func rewrite(message *view.Message, framing Framing, event []byte, out *buffer.Buffer) (*view.Message, error) {
	var before, after []byte
	switch framing {
	case GRPCFrames:
		before = wire.FramePrefix(0)
	case Events:
		for line := range bytes.FieldsFuncSeq(bytes.TrimPrefix(event, []byte("\ufeff")), func(r rune) bool { return r == '\r' || r == '\n' }) {
			if name, _, _ := bytes.Cut(line, []byte(":")); string(name) != "data" {
				before = append(append(before, line...), '\n')
			}
		}
		before, after = append(before, "data: "...), []byte("\n\n")
	case OneBody:
	}
	err := out.Append(len(before)+message.EditedSize()+len(after), func(to []byte) []byte {
		return append(message.AppendEdited(append(to, before...)), after...)
	})
	if err != nil {
		return nil, err
	}
	data := out.Bytes()[len(before) : out.Len()-len(after)]
	if framing == GRPCFrames {
		copy(out.Bytes(), wire.FramePrefix(len(data)))
	} else if framing == Events {
		wire.JoinLines(data)
	}
	return message.With(data), nil
}
