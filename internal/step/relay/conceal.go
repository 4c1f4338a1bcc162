package relay

import (
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/mask"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Concealer is a step that masks the secret of any callback in a response or a notification. An agent may
// quote one in an error or a status message, and a client could forge notifications with it.
type Concealer struct{ Next upstream.Upstream }

// Do implements [upstream.Upstream].
func (c Concealer) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	mask.AskForPlainResponse(request.HTTP.Header)
	r := &concealing{Receiver: to, secrets: mask.Marked{Mark: push.SecretMark}}
	err := c.Next.Do(request, r)
	if request.Call.Binding == protocol.GRPC {
		r.secrets.Header(to.Header()) // which has the trailers by now
	}
	r.concealIn(err)
	return err
}

type concealing struct {
	upstream.Receiver
	secrets mask.Marked
}

func (r *concealing) Begin(head upstream.Head) {
	r.secrets.Header(r.Header())
	r.Receiver.Begin(head)
}

func (r *concealing) Receive(reply upstream.Reply) *protocol.Error {
	if reply.Message == nil {
		reply.Wire = r.secrets.Piece(reply.Wire)
	} else if r.secrets.Bytes(reply.Message.Bytes()) {
		r.secrets.Bytes(reply.Wire)
		if reply.Failure != nil {
			r.concealIn(reply.Failure.WithoutDetails())
		}
	}
	return r.Receiver.Receive(reply)
}

func (r *concealing) concealIn(err *protocol.Error) {
	if err == nil {
		return
	}
	if masked := r.secrets.Text(err.Message); masked != err.Message { // Other errors may be shared.
		err.WithoutDetails().Message = masked
	}
}
