package protocol

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file builds every request that the gateway itself makes to the agent.

// Outgoing describes such a request.
type Outgoing struct {
	Operation Operation
	// TaskID is empty for the task of the client's call. ConfigID names one of its push
	// notification configs.
	TaskID, ConfigID string
	// Params, unless it is nil, writes the other parameters.
	Params func(*view.Writer)
}

// AgentEndpoint returns the agent's own interface that serves the call.
func (c *Call) AgentEndpoint() *Endpoint { return cmp.Or(c.Endpoint.Via, &c.Endpoint) }

// Derive returns the call for a request to the agent's own interface, on behalf of this call.
func (c *Call) Derive(o Outgoing) *Call {
	to := *c.AgentEndpoint()
	derived := &Call{
		Operation: o.Operation, Binding: to.Binding, Version: to.Version, Endpoint: to, Extensions: c.Extensions,
		TaskID: cmp.Or(o.TaskID, c.TaskID), ConfigID: o.ConfigID, base: trimSlash(to.Path), tenant: to.Tenant, id: []byte(`"1"`),
	}
	if o.Operation == c.Operation {
		derived.ContextID, derived.OtherTaskIDs = c.ContextID, c.OtherTaskIDs
	}
	return derived
}

// Build writes the body for a call from [Call.Derive], and returns its request and a view of its
// parameters. The request has the context of the client's, and the header fields and query
// parameters that do not belong to A2A or to the client's binding. An error is an [*Error], or
// that of a [view.Writer].
func (c *Call) Build(o Outgoing, client *Call, clientRequest *http.Request, body *buffer.Buffer) (*http.Request, *view.Message, error) {
	row, traits := c.Operation.row(), c.Version.Traits()
	inURL := c.Binding == REST && row.methods != http.MethodPost
	inResourceName := c.Binding == GRPC && row.params.Writes(c.Form(), "name")
	for _, id := range [...]string{c.TaskID, o.ConfigID} {
		if id != "" && c.Operation.has(namesTask) && (c.Binding == REST || inResourceName) && !isSafePathSegment(id) {
			return nil, nil, Errorf(InvalidParams, "the id %s cannot reach this agent, which has it in a path", quote(id))
		}
	}
	params, err := c.WriteRequest(body, func(w *view.Writer) { c.writeBody(w, o, inURL) })
	if err != nil {
		return nil, nil, err
	}

	r := clientRequest.Clone(clientRequest.Context())
	r.Method, r.Body, r.ContentLength, r.Trailer = http.MethodPost, http.NoBody, 0, nil
	c.setOwnHeader(r.Header)
	query := c.foreignQuery(client, r.URL.RawQuery)
	switch c.Binding {
	case JSONRPC:
		setPath(r, c.Endpoint.Path)
	case GRPC:
		setPath(r, traits.GRPCService+row.namesIn(traits).grpc)
	case REST:
		// PathEscape escapes braces, so an id cannot be taken for the next placeholder.
		c.route = strings.NewReplacer("{task}", url.PathEscape(c.TaskID), "{config}", url.PathEscape(o.ConfigID)).Replace(row.namesIn(traits).route)
		setPath(r, c.restPath())
	}
	if inURL { // §11.5
		params = params.With(bytes.Clone(params.Bytes()))
		body.Release()
		for name, value := range params.Body().Members() {
			query = append(query, name+"="+url.QueryEscape(value.Scalar()))
		}
		r.Method, _, _ = strings.Cut(row.methods, ",")
		delete(r.Header, "Content-Type")
	}
	r.URL.RawQuery = strings.Join(query, "&")
	return r, params, nil
}

// writeBody leaves out what the URL is going to hold in its path.
func (c *Call) writeBody(w *view.Writer, o Outgoing, inURL bool) {
	row := c.Operation.row()
	if c.Binding == JSONRPC {
		w.Syntax(`{"jsonrpc":"2.0","id":` + string(c.id) + `,"method":"` + row.namesIn(c.Version.Traits()).rpc + `","params":`)
		defer w.Syntax("}")
	}
	w.Body(row.params, func() {
		if c.Binding != REST {
			w.Text("tenant", c.tenant)
		}
		if !inURL && c.Operation.has(namesTask) {
			w.Text("taskId", c.TaskID)
			w.Text("name", "tasks/"+c.TaskID)
			w.Text("parent", "tasks/"+c.TaskID)
			w.Text("id", o.ConfigID)
		}
		if o.Params != nil {
			o.Params(w)
		}
	})
}

// WriteRequest fills the body of a request for the call with a message that write writes, and returns
// a view of that. An error is that of a [view.Writer].
func (c *Call) WriteRequest(body *buffer.Buffer, write func(*view.Writer)) (*view.Message, error) {
	w, prefix := view.NewWriter(c.Form(), body), wire.FramePrefix(0)
	if c.Binding == GRPC {
		w.Encoded(prefix)
	}
	write(w)
	if err := w.Close(); err != nil {
		return nil, err
	}
	content := body.Bytes()
	if c.Binding == GRPC {
		content = content[copy(content, wire.FramePrefix(len(content)-len(prefix))):]
	}
	return view.Request(c.Form(), c.Operation.row().params, content), nil
}

func (c *Call) setOwnHeader(h http.Header) {
	c.cleanHeader(h)
	for name := range h {
		// A response that says "not modified" would hold no result.
		if strings.HasPrefix(name, "If-") || c.Binding != GRPC && (strings.HasPrefix(name, "Grpc-") || name == "Te") {
			delete(h, name)
		}
	}
	delete(h, versionHeader)
	if c.Version != defaultVersion {
		h[versionHeader] = []string{string(c.Version)}
	}
	if c.Binding == GRPC {
		return
	}
	h["Content-Type"], h["Accept"] = []string{mediaJSON}, []string{mediaJSON}
	if c.Operation.Streams() {
		h["Accept"] = []string{mediaSSE}
	}
}

// foreignQuery returns the pairs of the client's query that are not A2A's, as they are written. None
// goes from another interface to one of HTTP+JSON, where the agent could read it as a parameter of the call.
func (c *Call) foreignQuery(client *Call, query string) []string {
	if query == "" || c.Binding == REST && client.Endpoint.Via != nil {
		return nil
	}
	own := []*view.Type{view.CardParams}
	if client.Binding == REST {
		own = append(own, client.Operation.row().params, c.Operation.row().params)
	}
	return slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, err := url.QueryUnescape(key)
		return err != nil || strings.Contains(pair, ";") || strings.EqualFold(key, versionHeader) || slices.ContainsFunc(own, func(t *view.Type) bool { return t.Knows(key) })
	})
}
