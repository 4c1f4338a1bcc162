package authn

import (
	"crypto/sha256"
	"net/url"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// This file tells whether a part of a request is a credential, for those who log requests.

// Field is a header or a query parameter of a request.
type Field struct {
	place
	// digests are those of the value and of its last word, as in "Bearer <key>".
	digests [][sha256.Size]byte
}

// HeaderField returns the field for one value of a header.
func HeaderField(name, value string) Field { return newField(place{inHeader, name}, value) }

// QueryField returns the field for a query parameter, which is given as it was written.
func QueryField(name, value string) Field {
	plainName, _ := url.QueryUnescape(name)   // a malformed name is that of no credential
	plainValue, _ := url.QueryUnescape(value) // a malformed value is still looked for as it is
	return newField(place{inQuery, plainName}, value, plainValue)
}

func newField(at place, values ...string) Field {
	if i := strings.LastIndexByte(values[0], ' '); i >= 0 {
		values = append(values, values[0][i+1:])
	}
	field := Field{place: at}
	for _, value := range slices.Compact(values) {
		field.digests = append(field.digests, sha256.Sum256([]byte(value)))
	}
	return field
}

func (f Field) isAt(in, name string) bool {
	return f.in == in && name != "" && strings.EqualFold(f.name, name)
}

// IsHeader reports whether the field is the header with a name.
func (f Field) IsHeader(name string) bool { return f.isAt(inHeader, name) }

// IsUsualCredential reports whether the field holds a credential whatever the config says:
// the default header for API keys, another gateway's identity token, the token of a push
// notification, or a bearer token in the query (RFC 6750 §2.3).
func (f Field) IsUsualCredential() bool {
	headers := [...]string{defaultKeyHeader, "X-A2A-Identity", "X-A2A-Notification-Token", "A2A-Notification-Token", "X-A2A-Signature"}
	parameters := [...]string{"access_token", CallbackParameter, LinkParameter}
	return slices.ContainsFunc(headers[:], f.IsHeader) || slices.ContainsFunc(parameters[:], func(name string) bool { return f.isAt(inQuery, name) })
}

// The query parameters with the secrets of the gateway's own URLs: a callback for the agent, and a link to a file.
const (
	CallbackParameter = "a2a_callback"
	LinkParameter     = "a2a_link"
)

// IsKeyOf reports whether a card's scheme has its API key in the field.
func (f Field) IsKeyOf(scheme *a2apb.SecurityScheme) bool {
	key := scheme.GetApiKeySecurityScheme()
	return f.isAt(key.GetLocation(), key.GetName())
}

// HasKeyIn reports whether a scheme block has its API key in the field. It also finds a valid
// key that a client has sent in the wrong place.
func (r Rules) HasKeyIn(field Field) bool {
	for _, scheme := range r.Schemes {
		keys, ok := scheme.(*apiKey)
		if ok && (field.isAt(keys.in, keys.name) || slices.ContainsFunc(field.digests, func(d [sha256.Size]byte) bool { return keys.inForce().find(d) != nil })) {
			return true
		}
	}
	return false
}
