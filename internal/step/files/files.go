// Package files lets clients fetch the files that an agent has at its own address.
//
// A URL part that points there becomes a link at the gateway. The link holds that URL, its caller, its task
// and its expiry, encrypted with the gateway's key. So nothing is stored, and a link can be neither guessed
// nor altered. Only a URL that the agent itself has chosen may become one.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Options are the operator's settings.
type Options struct {
	// Prefixes are the paths below which the agent has files. None ends with a slash.
	Prefixes []string
	// Lifetime is how long a link lasts.
	Lifetime time.Duration
}

// maxLinks is the most links in one message.
const maxLinks = 10_000

// Linker makes the links of one caller.
type Linker struct {
	*Links
	// IsAgents reports whether a URL is at one of the agent's own addresses.
	IsAgents func(*url.URL) bool
	Caller   *authn.Caller
	// Owners returns those that the caller is in the store, which change when it is forgotten.
	Owners func() ([]store.Key, error)
	// KeepsToken puts the caller's token into each link, for an agent that is called in the caller's name.
	KeepsToken bool
	Tenant     string
}

// Step returns the way to the agent for the caller's calls.
func (l *Linker) Step(next upstream.Upstream) upstream.Upstream { return step{l, next} }

type step struct {
	*Linker
	next upstream.Upstream
}

func (s step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	editor := upstream.Editor{Next: s.next, Request: func(message *view.Message) *protocol.Error { return s.unlink(message, request.Memory) }}
	if request.Call.Operation.YieldsContent() {
		editor.Response = func(message *view.Message) *protocol.Error { return upstream.ResponseError(s.Link(message)) }
	}
	return editor.Do(request, to)
}

// Link replaces the URLs of the agent's files in a response or a notification.
func (l *Linker) Link(message *view.Message) error {
	body := message.Body()
	if !body.IsObject() || message.ErrorObject().Given() {
		return nil
	}
	m := &linking{Linker: l}
	for event := range message.Events() {
		m.linkParts(event)
	}
	if m.err != nil {
		return storeFailed(m.err)
	} else if m.count > maxLinks {
		return fmt.Errorf("%w: it names more than %d files", buffer.ErrTooLarge, maxLinks)
	}
	return nil
}

// linking is the work on one message.
type linking struct {
	*Linker
	count int
	// The first link sets these.
	saved  authn.SavedCaller
	owners []store.Key
	err    error
}

func (m *linking) linkParts(event view.Event) {
	for address := range event.URLs() {
		original := address.TextUpTo(view.MaxURL)
		target := m.locate(original)
		if target == nil || len(address.Raw()) > view.MaxURL {
			continue
		}
		if m.count++; m.count == 1 {
			m.saved = m.Caller.Save(m.KeepsToken)
			m.owners, m.err = m.Owners()
		}
		if m.err == nil && m.count <= maxLinks {
			address.SetText(m.write(&Link{
				Caller: m.saved, Owner: m.owners[0], Tenant: m.Tenant, TaskID: event.TaskID(), ContextID: event.ContextID(),
				Original: original, Expires: time.Now().Add(m.Lifetime).UnixMilli(), target: target,
			}))
		}
	}
}

// Owns reports whether a link was made for the caller, and since that was last forgotten.
func (l *Linker) Owns(link *Link) (bool, *protocol.Error) {
	owners, err := l.Owners()
	if err != nil {
		return false, storeFailed(err)
	}
	return link.Tenant == l.Tenant && slices.Contains(owners, link.Owner), nil
}

func storeFailed(err error) *protocol.Error {
	return protocol.Unavailablef(err, "links to files cannot be made or checked right now")
}

// unlink refuses a request that names one of the agent's files, since the agent might echo that as a part.
// It then turns the caller's own links back into the URLs that they stand for.
func (l *Linker) unlink(message *view.Message, memory *buffer.Account) *protocol.Error {
	held := memory.Reservation(buffer.Request)
	defer held.Release()
	plain, err := message.Unescaped(&held)
	if err != nil {
		return upstream.RequestError(err)
	}
	for _, mentioned := range urlsIn(plain) {
		if l.mayBeFile(mentioned) {
			return protocol.Errorf(protocol.InvalidParams, "a message may not name a file at the agent's own address; send the link that you were given for it").
				Because(errors.New("the agent could echo the URL, and the caller would get a link to the file"))
		}
	}
	if !bytes.Contains(plain, []byte(authn.LinkParameter)) {
		return nil
	}
	for address := range message.Body().URLs() {
		// Anonymous callers cannot be told apart, so for them a link does not outlast its expiry.
		link := l.read(address.TextUpTo(maxLinkLength))
		if link == nil || l.Caller.Anonymous() && link.HasExpired() {
			continue
		}
		if isOwn, refusal := l.Owns(link); refusal != nil {
			return refusal
		} else if isOwn {
			address.SetText(link.Original)
		}
	}
	return nil
}
