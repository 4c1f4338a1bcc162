package protocol

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Endpoint is one interface of an agent, as the gateway matches it.
type Endpoint struct {
	Binding Binding
	Version Version
	// Path is the agent's own escaped path. It is empty for gRPC.
	Path   string
	Tenant string
	// Via is the agent's own interface when this one exists only in translation,
	// and otherwise nil.
	Via *Endpoint
	// Query is that of the agent's own URL, without the question mark. It is not
	// published: the gateway adds it to each call.
	Query string
	// Base64Twice says that a translation has to encode a file's bytes twice, as the Python
	// SDK does for HTTP+JSON in 0.3.
	Base64Twice bool
}

// Validate reports why calls could not be routed to the endpoint without
// ambiguity.
func (e Endpoint) Validate() error {
	switch {
	case e.Binding == GRPC && e.Path+e.Query != "":
		return fmt.Errorf("a gRPC interface has no path or query, but got %q", e.Path)
	case strings.ContainsFunc(e.Query, func(r rune) bool { return r == ' ' || r == '#' || unicode.IsControl(r) }):
		return errors.New("the query must be URL-escaped")
	case e.Binding != GRPC && !cleanPath(e.Path):
		return fmt.Errorf("path %q must start with a slash, be URL-escaped and hold no empty or dot segment", e.Path)
	case e.Base64Twice && e.Version.Traits().forms[e.Binding] != view.JSON03:
		return errors.New("`base64_twice` is for HTTP+JSON 0.3")
	case e.Tenant == "":
		return nil
	case !e.Version.Traits().HasTenants:
		return fmt.Errorf("A2A %s has no tenants, but got %q", e.Version, e.Tenant)
	case len(e.Tenant) > view.MaxID:
		return fmt.Errorf("the tenant is longer than %d bytes", view.MaxID)
	case e.Binding == REST && (!isSafePathSegment(e.Tenant) || strings.EqualFold(e.Tenant, "v1")):
		return fmt.Errorf("tenant %q cannot stand in an HTTP+JSON path", e.Tenant)
	}
	return nil
}

func cleanPath(escaped string) bool {
	u, err := url.ParseRequestURI(escaped)
	if err != nil || !strings.HasPrefix(escaped, "/") || u.EscapedPath() != escaped {
		return false
	}
	segments := strings.Split(strings.TrimSuffix(u.Path, "/"), "/")[1:]
	return !slices.ContainsFunc(segments, func(s string) bool { return s == "" || s == "." || s == ".." })
}

// Router matches requests to an agent's interfaces.
type Router struct {
	endpoints  []Endpoint
	extensions []string
}

// NewRouter returns a router for valid endpoints. Extension methods are the
// methods outside the specification that may pass: JSON-RPC names, or, with a
// leading slash, whole gRPC or HTTP+JSON paths.
func NewRouter(endpoints []Endpoint, extensionMethods []string) (*Router, error) {
	rt := &Router{endpoints: endpoints, extensions: extensionMethods}
	for _, name := range extensionMethods {
		_, known := ParseOperation(name)
		_, knownGRPC := grpcMethods[name]
		if known || knownGRPC {
			return nil, fmt.Errorf("extension_method %q is part of the specification, so the card decides on it", name)
		}
	}
	return rt, nil
}

// Match finds the binding that r belongs to, from its path and headers alone.
// An error means that r is for none of the agent's interfaces. The Call is
// never nil: it gives any error its shape.
func (rt *Router) Match(r *http.Request) (*Call, *Error) {
	c := &Call{router: rt, Binding: REST}
	c.readVersion(r)
	path := r.URL.EscapedPath()

	if m, ok := grpcMethods[path]; ok || strings.HasPrefix(r.Header.Get("Content-Type"), mediaGRPC) {
		c.Binding = GRPC
		switch {
		case !rt.serves(GRPC):
			return c, Errorf(MethodNotFound, "this agent has no gRPC interface; its Agent Card lists those it has")
		case ok:
			c.Operation, c.Version = m.op, m.version
		case slices.Contains(rt.extensions, path):
			c.matchGRPCExtension(path)
		default:
			return c, Errorf(MethodNotFound, "%s is no A2A method", quote(path))
		}
		return c, requireMethod(r, "POST")
	}
	for _, e := range rt.endpoints {
		if e.Binding == JSONRPC && trimSlash(e.Path) == trimSlash(path) {
			c.Binding, c.base = JSONRPC, trimSlash(path)
			return c, requireMethod(r, "POST")
		}
	}
	return c, c.matchREST(r, path)
}

// matchGRPCExtension takes a method outside the specification. Its path belongs
// to no version, so a client that names none gets the one that is served.
func (c *Call) matchGRPCExtension(path string) {
	c.Operation, c.GRPCService = Extension, strings.HasPrefix(path, "/grpc.")
	if c.requestedVersionText == "" && !slices.ContainsFunc(c.router.endpoints, func(e Endpoint) bool { return e.Binding == GRPC && e.Version == defaultVersion }) {
		c.requestedVersion, c.Version = V1, V1
	}
}

func (rt *Router) serves(b Binding) bool {
	return slices.ContainsFunc(rt.endpoints, func(e Endpoint) bool { return e.Binding == b })
}

func trimSlash(path string) string { return strings.TrimSuffix(path, "/") }

func requireMethod(r *http.Request, allowed string) *Error {
	for method := range strings.SplitSeq(allowed, ", ") {
		if r.Method == method {
			return nil
		}
	}
	err := Errorf(InvalidRequest, "this path takes %s, not %s", allowed, quote(r.Method))
	err.allow = allowed
	return err
}

// readVersion reads the version from the header and the query (§3.6.1). Of the query, it keeps the
// parameters that A2A defines.
func (c *Call) readVersion(r *http.Request) {
	values := r.Header[versionHeader]
	if r.URL.RawQuery != "" {
		var err error
		c.query, err = url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			c.deferredErr = Errorf(InvalidRequest, "the query string is malformed; percent-encode its values")
		}
		for name, given := range c.query {
			if strings.EqualFold(name, versionHeader) { // §3.2.6
				values = slices.Concat(values, given)
			}
			if !view.AnyParams.Knows(name) {
				delete(c.query, name)
			}
		}
	}
	c.requestedVersion = defaultVersion
	for i, text := range values {
		version := defaultVersion
		if text != "" {
			version, _ = ParseVersion(text)
			c.requestedVersionText = text
		}
		if i > 0 && version != c.requestedVersion {
			c.deferredErr = Errorf(InvalidRequest, "A2A-Version is given more than once, with different values")
		}
		c.requestedVersion = version
	}
	c.Version = c.requestedVersion.Traits().Version
}

// reaches reports whether e is on the binding and path that the call matched.
func (c *Call) reaches(e Endpoint) bool {
	return e.Binding == c.Binding && trimSlash(e.Path) == c.base
}

func (c *Call) checkVersion() *Error {
	if slices.ContainsFunc(c.router.endpoints, func(e Endpoint) bool { return c.reaches(e) && e.Version == c.requestedVersion }) {
		if c.requestedVersion == c.Version {
			return nil
		}
		return Errorf(VersionNotSupported, "the request is written in A2A %s but asks for %s; send the header A2A-Version: %[1]s", c.Version, c.requestedVersion)
	}
	var served []string
	for _, e := range c.router.endpoints {
		if c.reaches(e) && !slices.Contains(served, string(e.Version)) {
			served = append(served, string(e.Version))
		}
	}
	asked := "version " + quote(c.requestedVersionText)
	if c.requestedVersionText == "" {
		asked = "0.3, which is what no A2A-Version header means"
	}
	return Errorf(VersionNotSupported, "this interface serves A2A %s, not %s", strings.Join(served, " and "), asked)
}

// selectEndpoint holds the call to a declared tenant (§8.3.2).
func (c *Call) selectEndpoint() *Error {
	for _, e := range c.router.endpoints {
		if c.reaches(e) && e.Version == c.Version && e.Tenant == c.tenant {
			c.Endpoint = e
			return nil
		}
	}
	err := Errorf(InvalidParams, "tenant %s is not declared for this interface in the Agent Card", quote(c.tenant))
	if c.tenant == "" {
		err.Message = "this interface needs the tenant that the Agent Card declares for it"
	}
	err.Field = "tenant"
	return err
}
