package files

import (
	"encoding/base64"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// This file writes and reads links.

// Path starts that of every link, below the public URL. The file's name follows.
const Path = "/_a2a/files/"

// maxLinkLength is above that of any link that the gateway writes.
const maxLinkLength = 64 << 10

// Links are those of one agent.
type Links struct {
	Options
	Agent     string
	PublicURL *url.URL
	Cipher    *sealed.Cipher
}

// Link is what a link holds.
type Link struct {
	Caller authn.SavedCaller `json:"c"`
	// Owner is that caller in the store.
	Owner     store.Key `json:"o"`
	Tenant    string    `json:"n,omitempty"`
	TaskID    string    `json:"t,omitempty"`
	ContextID string    `json:"x,omitempty"`
	// Original is the URL as the agent has written it.
	Original string `json:"u"`
	// Expires is in Unix milliseconds.
	Expires int64 `json:"e"`

	// target has the file's path and query at the agent.
	target *url.URL
}

// HasExpired reports whether the link's time is up.
func (l *Link) HasExpired() bool { return time.Now().UnixMilli() >= l.Expires }

// Target returns the file's path and query at the agent.
func (l *Link) Target() *url.URL {
	return &url.URL{Path: l.target.Path, RawPath: l.target.RawPath, RawQuery: l.target.RawQuery}
}

func (l *Link) name() string { return path.Base(l.target.Path) }

// purpose keeps a link from passing for other encrypted content, or for one of another agent or format.
func (l *Links) purpose() store.Key { return store.Hash("link 1", l.Agent) }

var encoding = base64.RawURLEncoding.Strict()

func (l *Links) write(link *Link) string {
	content, _ := json.Marshal(link, jsontext.AllowInvalidUTF8(true)) // texts and numbers always encode
	address := l.PublicURL.String() + Path + url.PathEscape(link.name()) + "?" + authn.LinkParameter + "=" + encoding.EncodeToString(l.Cipher.Seal(content, l.purpose()))
	if fragment := link.target.EscapedFragment(); fragment != "" {
		address += "#" + fragment
	}
	return address
}

// read is Open for a link as a client has it.
func (l *Links) read(address string) *Link {
	below, isOurs := strings.CutPrefix(address, l.PublicURL.String()+Path)
	u, err := url.Parse(Path + below)
	if !isOurs || err != nil {
		return nil
	}
	return l.Open(u)
}

// Open returns the link in the URL of a request, even an expired one. It returns nil for one that the
// gateway has not made, or whose file is below no prefix any more.
func (l *Links) Open(u *url.URL) *Link {
	text := u.Query().Get(authn.LinkParameter)
	encrypted, err := encoding.DecodeString(text[:min(len(text), maxLinkLength)])
	if err != nil {
		return nil
	}
	content, err := l.Cipher.Open(encrypted, l.purpose())
	link := new(Link)
	if err != nil || json.Unmarshal(content, link) != nil {
		return nil
	}
	link.target = l.target(link.Original)
	if link.target == nil || u.Path != Path+link.name() {
		return nil
	}
	return link
}
