package guard

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Requests is the step that guards what goes to the agent.
type Requests struct {
	Checks
	Next upstream.Upstream
	// OnRefusal is given a message that is not sent, while that can still be read.
	OnRefusal func(*view.Message, *protocol.Error)
}

// Do implements [upstream.Upstream].
func (s *Requests) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if request.Body == nil || request.Body.Len() == 0 || request.IsFollowUp {
		return s.Next.Do(request, to)
	}
	if refusal := s.Refuse(s.inspect(request)); refusal != nil {
		s.OnRefusal(request.Message, refusal)
		return refusal
	}
	return s.Next.Do(request, to)
}

func (s *Requests) inspect(request *upstream.Request) *protocol.Error {
	in := s.inspection(request.HTTP.Context(), request.Memory, buffer.Request, func(reply upstream.Reply, why *refusal) *protocol.Error {
		if why != nil || !reply.IsMade {
			return nil
		}
		return request.Rewrite(reply.Message)
	})
	defer in.release()
	err := in.takeAlone(upstream.Reply{Message: request.Message})
	s.Report(in.findings)
	if in.firstRefusal != nil {
		return in.firstRefusal.ofRequest()
	}
	return err
}

// Censor gives a function a request with all that the guards find in it redacted, whatever their actions are. It
// is for the record of a send that is refused. The function gets nil if that would take a service, or fails.
func (all Guards) Censor(message *view.Message, memory *buffer.Account, use func(*view.Message)) {
	var checks Checks
	for _, g := range all {
		checks.Guards = append(checks.Guards, &Guard{Name: g.Name, Detector: g.Detector, Redacts: true})
	}
	isUsed := false
	in := checks.inspection(context.Background(), memory, buffer.Request, func(reply upstream.Reply, why *refusal) *protocol.Error {
		if why == nil {
			isUsed = true
			use(reply.Message)
		}
		return nil
	})
	defer in.release()
	if message != nil && message.Root().Given() && !all.haveService() {
		_ = in.takeAlone(upstream.Reply{Message: message}) // which then has not been used
	}
	if !isUsed {
		use(nil)
	}
}
