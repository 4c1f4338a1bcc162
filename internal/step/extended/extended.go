// Package extended answers GetExtendedAgentCard. Each caller gets the skills
// whose requirements it meets, under the gateway's signature.
package extended

import (
	"context"
	"errors"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// copiesOfCard is about how many copies of a card it takes to read, trim and sign it.
const copiesOfCard = 6

// Step serves the extended card from the snapshot, or else asks the agent
// for it as this caller.
type Step struct {
	Next upstream.Upstream
	// AgentDecides has the agent asked even if the snapshot has the card.
	AgentDecides bool
	Snapshot     *snapshot.Snapshot
	Caller       *authn.Caller
	// Source verifies the agent's signature, if one is trusted.
	Source *cardcache.Source
	Signer *Signer
	// OnRead, unless it is nil, is given the JSON of a good card from the agent, which it must not keep.
	OnRead func(context.Context, []byte)
}

// Do implements [upstream.Upstream].
func (u *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if u.Snapshot.Extended != nil && !u.AgentDecides {
		return u.serve(proto.CloneOf(u.Snapshot.Extended), request, to)
	}

	// Cards of either version are read anyway, so an interface of the bridge needs no translation.
	question, refusal := request.Derive(protocol.Outgoing{Operation: protocol.GetExtendedAgentCard})
	if refusal != nil {
		return refusal
	}
	return upstream.Ask(u.Next, question, func(response *view.Message) *protocol.Error {
		document := response.Body().Raw()
		if len(document) > agentcard.MaxSize {
			return protocol.Unreadable(errors.New("the extended card is larger than 1 MiB"))
		}
		memory := request.Memory.Reservation(buffer.Response)
		defer memory.Release()
		if err := memory.Resize(copiesOfCard * len(document)); err != nil {
			return upstream.ResponseError(err)
		}
		card, err := u.read(request.HTTP.Context(), question.Call, document)
		if err != nil {
			return protocol.Unreadable(err)
		}
		return u.serve(card, request, to)
	})
}

// read decodes the card that the agent gave as the result of a call.
func (u *Step) read(ctx context.Context, call *protocol.Call, document []byte) (_ *a2apb.AgentCard, err error) {
	if call.Binding == protocol.GRPC {
		document, err = decodeProtoCard(document, call.Version)
	}
	if err == nil {
		document, err = u.Source.Verify(ctx, document)
	}
	if err != nil {
		return nil, err
	}
	card, err := agentcard.Read(document)
	if err != nil {
		return nil, err
	}
	if u.OnRead != nil {
		u.OnRead(ctx, document)
	}
	return u.Snapshot.Extend(card), nil
}

func (u *Step) serve(card *a2apb.AgentCard, request *upstream.Request, to upstream.Receiver) *protocol.Error {
	card.Skills = slices.DeleteFunc(card.GetSkills(), func(skill *a2apb.AgentSkill) bool { return !u.Caller.Meets(skill.GetSecurityRequirements()) })
	result, err := u.Signer.sign(card, request.Call)
	if err != nil {
		return Unsigned().Because(err)
	}
	// Even a private cache must ask again: its user may come back as another caller.
	to.Header().Set("Cache-Control", "private, no-cache")
	return request.Answer(to, nil, func(w *view.Writer) { w.Encoded(result) })
}
