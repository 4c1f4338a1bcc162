package protocol

import (
	"cmp"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// versionHeader is spelled as net/http has it.
const versionHeader = "A2a-Version"

const (
	mediaJSON    = "application/json"
	mediaA2AJSON = "application/a2a+json"
	mediaGRPC    = "application/grpc"
	mediaSSE     = "text/event-stream"
)

// Call is what a request asks for, whichever binding it came by. [Router.Match] fills
// Binding and Version, which is enough to write an error response; [Call.Read] fills the
// rest.
type Call struct {
	Operation Operation
	Binding   Binding
	Version   Version
	// Endpoint is the interface that serves the call, tenant included.
	Endpoint   Endpoint
	Extensions []string

	// TaskID is the task that the call acts on or continues.
	TaskID string
	// OtherTaskIDs are the further tasks that a message refers to.
	OtherTaskIDs []string
	ContextID    string
	// ConfigID is the push notification config that the call gets or deletes. In 0.3 it may name none.
	ConfigID string
	// Webhooks holds the push notification configs that the call would set.
	Webhooks []Webhook
	// MediaTypes holds the distinct media types of a message's parts.
	MediaTypes []string
	// EarlyData says that the request came before the end of a TLS handshake,
	// here or at a proxy on the way, so it may be a replay (RFC 8470).
	EarlyData bool

	// GRPCService says that the call is an extension method of one of gRPC's own services,
	// such as health checking. Clients of those services know nothing of A2A.
	GRPCService bool

	// RequestID, if set, is included in each error that the gateway itself produces.
	RequestID string

	router               *Router
	requestedVersion     Version    // "" when the version asked for is none that we speak
	requestedVersionText string     // as the client wrote it
	base                 string     // the path of the interface that was matched
	route                string     // REST: the path below the base and tenant, in canonical form
	tenant               string     // as asked for; Endpoint.Tenant is the checked one
	query                url.Values // only the parameters that A2A defines
	mediaType            string
	id                   []byte // JSON-RPC: the request's id as it was written
	rpcMethod            string
	// deferredErr is an error that Match has found. Read returns it, so that only an
	// authenticated caller sees it.
	deferredErr *Error
}

// Webhook is a URL that would get notifications.
type Webhook struct {
	URL string
	// Field is where the URL stands in the request, such as
	// "configuration.taskPushNotificationConfig.url".
	Field string
}

// CountsAs returns the operations whose scopes and limits apply to the call. A streamed
// send counts as SendMessage, unless the operator has set streamed sends apart. A send with
// a push notification config counts as CreatePushConfig too.
func (c *Call) CountsAs(streamedSendsApart bool) []Operation {
	operations := append(make([]Operation, 0, 2), c.Operation)
	if c.Operation == SendStreamingMessage && !streamedSendsApart {
		operations[0] = SendMessage
	}
	if c.Operation != CreatePushConfig && len(c.Webhooks) > 0 {
		operations = append(operations, CreatePushConfig)
	}
	return operations
}

// StreamsRequest reports whether the client may wait for a response before it ends its
// request, as a gRPC extension method allows. No rule inspects such a body, so it can be
// forwarded as it arrives, and Read may be called without it.
func (c *Call) StreamsRequest() bool { return c.Binding == GRPC && c.Operation == Extension }

// LeavesQuestionOpen reports whether an event, in the stream of a send that continues a task, may leave
// the task waiting with the very question that the message answers. Such a stream may begin with the
// task as it was, and an artifact does not change its status.
func (c *Call) LeavesQuestionOpen(event view.Event) bool {
	return c.Operation == SendStreamingMessage && c.TaskID != "" &&
		(event.Kind == view.ArtifactEvent || event.Kind == view.TaskEvent && view.Interrupted(event.Status().State))
}

// Form returns the form of the call's messages.
func (c *Call) Form() view.Form {
	form := c.Version.Traits().forms[c.Binding]
	form.Base64Twice = c.Endpoint.Base64Twice
	return form
}

// Response returns a view of one response message to the call. That is a JSON body, the data of
// one server-sent event, or one gRPC message.
func (c *Call) Response(data []byte) *view.Message {
	return view.Response(c.Form(), c.Operation.row().result, data)
}

// Read classifies the request's body and selects the interface that serves the call. It returns
// a view of the call's parameters, which are in the query if there is no body. Only that view
// refers to body.
func (c *Call) Read(r *http.Request, body []byte) (*view.Message, *Error) {
	if c.deferredErr != nil {
		return nil, c.deferredErr
	}
	if err := c.checkEncoding(r.Header, len(body) > 0); err != nil {
		return nil, err
	}
	message, err := c.open(r.Method, body)
	if err == nil {
		message, err = c.readParams(message)
	}
	// A request in another version is bound to look malformed, so the version error is the
	// more helpful one. Only a parse error takes precedence over it.
	if err != nil && err.Reason == ParseError {
		return nil, err
	}
	if err := cmp.Or(c.checkVersion(), err, c.ReadHeader(r)); err != nil {
		return nil, err
	}
	err = c.selectEndpoint()
	message.Form.Base64Twice = c.Endpoint.Base64Twice
	return message, err
}

// checkEncoding refuses a compressed body, or one in another character set than UTF-8,
// since the agent would then read other bytes than those that were checked. It also
// checks the Content-Type.
func (c *Call) checkEncoding(h http.Header, hasBody bool) *Error {
	for _, coding := range h["Content-Encoding"] {
		if coding != "" && !strings.EqualFold(coding, "identity") {
			return Errorf(ContentTypeNotSupported, "Content-Encoding %s is not accepted; send the body uncompressed", quote(coding))
		}
	}
	// Without a body, only the header can say whether messages are compressed.
	if c.StreamsRequest() && !hasBody && cmp.Or(h.Get("Grpc-Encoding"), "identity") != "identity" {
		return badFrame(wire.ErrCompressed)
	}
	if !hasBody && c.Binding != GRPC {
		return nil
	}
	types := h["Content-Type"]
	if len(types) == 1 {
		c.mediaType = types[0]
	}
	if c.mediaType != mediaJSON && c.mediaType != mediaGRPC {
		mediaType, params, err := mime.ParseMediaType(c.mediaType)
		if charset, ok := params["charset"]; ok && !strings.EqualFold(charset, "utf-8") {
			return Errorf(ContentTypeNotSupported, "charset %s is not accepted; send UTF-8", quote(charset))
		}
		c.mediaType = mediaType
		if err != nil {
			c.mediaType = ""
		}
	}
	accepted := [2]string{mediaJSON, mediaA2AJSON}
	if c.Binding == GRPC {
		accepted = [2]string{mediaGRPC, mediaGRPC + "+proto"}
	}
	if !slices.Contains(accepted[:], c.mediaType) {
		return Errorf(ContentTypeNotSupported, "send one Content-Type header, %s or %s", accepted[0], accepted[1])
	}
	return nil
}

// ReadHeader fills in Extensions and EarlyData. [Call.Read] does so too.
func (c *Call) ReadHeader(r *http.Request) *Error {
	// Any value of the header counts (RFC 8470 §5.1).
	c.EarlyData = r.TLS != nil && !r.TLS.HandshakeComplete || r.Header["Early-Data"] != nil
	for i := range versions {
		for _, line := range r.Header[versions[i].ExtensionsHeader] {
			for uri := range strings.SplitSeq(line, ",") {
				uri = strings.TrimSpace(uri)
				if uri == "" || slices.Contains(c.Extensions, uri) {
					continue
				}
				if len(c.Extensions) == maxListed {
					return Errorf(InvalidRequest, "more than %d extensions are asked for", maxListed)
				}
				c.Extensions = append(c.Extensions, uri)
			}
		}
	}
	return nil
}

// Forward rewrites r, after a successful Read, into the single form that was checked: the
// declared path, one spelling of version, tenant and extensions, and no header that could
// change the request's meaning upstream. It does not touch the body.
func (c *Call) Forward(r *http.Request) {
	h := r.Header
	c.cleanHeader(h)
	r.Trailer = nil
	if c.requestedVersionText != "" && (len(h[versionHeader]) != 1 || h[versionHeader][0] != string(c.Version)) {
		h[versionHeader] = []string{string(c.Version)}
	}
	if c.mediaType == mediaA2AJSON && (c.Binding != REST || !c.Version.Traits().hasMediaType) {
		c.mediaType = mediaJSON
	}
	if c.mediaType == "" {
		delete(h, "Content-Type")
	} else if h["Content-Type"][0] != c.mediaType {
		h["Content-Type"] = []string{c.mediaType}
	}

	switch {
	case c.Binding == JSONRPC:
		setPath(r, c.Endpoint.Path)
	case c.Binding == REST && c.Operation != Extension:
		setPath(r, c.restPath())
	}
}

// unsafeHeaders could change a request's meaning upstream.
var unsafeHeaders = []string{
	"Connection", // the proxy would drop whichever headers it names
	"Upgrade",    // a 101 would be an unchecked tunnel
	"Trailer", "Expect", "Content-Encoding", "Grpc-Encoding",
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
}

// cleanHeader removes the unsafe fields, and lists the call's extensions as its version does.
func (c *Call) cleanHeader(h http.Header) {
	maps.DeleteFunc(h, func(name string, _ []string) bool { return slices.Contains(unsafeHeaders, name) })
	for i := range versions {
		delete(h, versions[i].ExtensionsHeader)
	}
	if len(c.Extensions) > 0 {
		// One line each: not every server splits a comma-joined list.
		h[c.Version.Traits().ExtensionsHeader] = slices.Clone(c.Extensions)
	}
}

func setPath(r *http.Request, escaped string) {
	if r.URL.EscapedPath() == escaped {
		return
	}
	// The path was escaped by this package, so unescaping cannot fail.
	r.URL.Path, _ = url.PathUnescape(escaped)
	r.URL.RawPath = escaped
}
