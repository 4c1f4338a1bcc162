package files

import (
	"net/url"
	"regexp"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file tells the operator of the option, once an agent turns out to need it.

// Hint is a step that warns of the first file at the agent's own address. It only searches the bytes
// that pass, so it has no response read for its sake.
type Hint struct {
	Next     upstream.Upstream
	IsAgents func(*url.URL) bool
	Logger   *zap.Logger
	// Given is set once the warning has been.
	Given *atomic.Bool
}

type hintReceiver struct {
	upstream.Receiver
	*Hint
	isGRPC bool
}

// Do implements [upstream.Upstream].
func (h *Hint) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	return h.Next.Do(request, &hintReceiver{to, h, request.Call.Binding == protocol.GRPC})
}

var (
	// urlMember matches the JSON that leads up to the URL of a part.
	urlMember = regexp.MustCompile(`(?i)ur[il]"\s*:\s*"$`)
	// firstSegment matches only what is safe to put into a Caddyfile.
	firstSegment = regexp.MustCompile(`^/\w[\w.~-]{0,63}`)
)

func (h *hintReceiver) Receive(reply upstream.Reply) *protocol.Error {
	text := reply.Wire
	if reply.Message != nil {
		text = reply.Message.Bytes()
	}
	const lookBack = 32
	for at, u := range urlsIn(text) {
		if !h.IsAgents(u) || !h.isGRPC && !urlMember.Match(text[max(0, at-lookBack):at]) {
			continue
		}
		if prefix := firstSegment.FindString(u.RawPath); prefix != "" && h.Given.CompareAndSwap(false, true) {
			h.Logger.Warn("the agent has returned a file at its own address, which clients cannot reach; if it keeps its files there, write `files "+prefix+"` in the a2a block", zap.String("event", "file_at_agents_address"),
				zap.String("address", u.Host))
		}
	}
	return h.Receiver.Receive(reply)
}
