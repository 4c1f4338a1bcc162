package protocol

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// Native is the first step in translating a call. It returns a copy of a forwarded
// request that is addressed to the agent's own interface, Endpoint.Via, and the call that
// reads the response. The copy has no body, and keeps every header that does not belong
// to the client's binding. For HTTP+JSON, pass it to [Call.SetRoute] next.
func (c *Call) Native(r *http.Request) (*http.Request, *Call) {
	via := *c.Endpoint.Via
	r = r.Clone(r.Context())
	r.Method, r.Body, r.ContentLength = http.MethodPost, http.NoBody, 0
	r.URL.RawQuery = ""
	setPath(r, via.Path)

	h := r.Header
	for name := range h {
		if strings.HasPrefix(name, "Grpc-") || strings.HasPrefix(name, "If-") {
			delete(h, name)
		}
	}
	for _, name := range [...]string{"Te", "Content-Length", versionHeader, extensionsHeader, extensionsHeader03} {
		delete(h, name)
	}
	h.Set("Content-Type", mediaJSON)
	h.Set("Accept", mediaJSON)
	h.Set("Accept-Encoding", "identity")
	if via.Version == V1 {
		h.Set(versionHeader, string(V1))
	}
	if len(c.Extensions) > 0 {
		h[via.Version.ExtensionsHeader()] = slices.Clone(c.Extensions)
	}
	return r, &Call{
		Operation: c.Operation, Binding: via.Binding, Version: via.Version, Endpoint: via, base: trimSlash(via.Path), tenant: via.Tenant,
		TaskID: c.TaskID, ContextID: c.ContextID, PageSize: c.PageSize, PageToken: c.PageToken,
	}
}

// SetRoute gives a request from [Call.Native] the HTTP+JSON method and path of the call's
// operation. The request's query must already be complete. configID is the push
// notification config that the operation names, if any.
func (c *Call) SetRoute(r *http.Request, configID string) *Error {
	o := c.Operation.row()
	c.route = o.routeIn(c.Version)
	for _, id := range [...]struct{ placeholder, text string }{{"{task}", c.TaskID}, {"{config}", configID}} {
		if strings.Contains(o.route, id.placeholder) && !isSafePathSegment(id.text) {
			return Errorf(InvalidParams, "the id %s cannot reach this agent, which has it in a path", quote(id.text))
		}
		// PathEscape escapes braces, so an id cannot be taken for the next placeholder.
		c.route = strings.Replace(c.route, id.placeholder, url.PathEscape(id.text), 1)
	}
	setPath(r, c.restPath())
	r.Method, _, _ = strings.Cut(o.methods, ",")
	if c.query = r.URL.Query(); !c.Operation.HasRESTBody() {
		delete(r.Header, "Content-Type")
	}
	return nil
}

// HasRESTBody reports whether HTTP+JSON has the operation's parameters in a body, and not
// in the URL.
func (o Operation) HasRESTBody() bool { return o.row().methods == http.MethodPost }

// RPCMethod returns the JSON-RPC method of the call's operation in its version.
func (c *Call) RPCMethod() string {
	if c.Version == V03 {
		return c.Operation.row().rpc03
	}
	return string(c.Operation)
}

// RPCRequest returns the JSON-RPC request for the call's operation, with params as JSON.
// If params is nil, the request has only the tenant as a parameter.
func (c *Call) RPCRequest(params []byte) ([]byte, error) {
	if params == nil {
		var err error
		params, err = json.Marshal(struct {
			Tenant string `json:"tenant,omitempty"`
		}{c.Endpoint.Tenant})
		if err != nil {
			return nil, err
		}
	}
	return slices.Concat([]byte(`{"jsonrpc":"2.0","id":"1","method":"`+c.RPCMethod()+`","params":`), params, []byte("}")), nil
}
