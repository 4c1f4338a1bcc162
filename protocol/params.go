package protocol

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file fills in a Call from its request's parameters. It reads each of them under the names
// of both versions, and refuses what servers read differently. The other members are only checked
// for their syntax and depth.

// Limits on a request, far above real use. Package view has those on ids and on nesting.
const (
	maxReferences = 1000 // referenceTaskIds
	maxListed     = 64   // extensions, and distinct media types in a message
)

// Invalid returns the error for a fault that reading a client's request has met, or nil for none.
func Invalid(err error) *Error {
	fault, ok := errors.AsType[*view.Fault](err)
	if !ok {
		return nil
	}
	reasons := map[view.FaultKind]Reason{view.BadValue: InvalidParams, view.BadSyntax: ParseError, view.OverLimit: InvalidRequest}
	return &Error{Reason: reasons[fault.Kind], Message: fault.Error(), Field: fault.Field}
}

// open returns a view of the message in a request's body. For JSON-RPC it finds the operation.
func (c *Call) open(method string, body []byte) (*view.Message, *Error) {
	switch {
	case c.Binding == JSONRPC:
		message := view.Request(view.JSONRPC, nil, body)
		err := c.readEnvelope(message)
		message.Form = c.Form()
		return message, err
	case len(body) == 0 && (c.Binding == REST || c.StreamsRequest()):
		return nil, nil
	case c.Binding == GRPC:
		content, err := wire.Unframe(body)
		if err != nil {
			return nil, badFrame(err)
		}
		return view.Request(c.Form(), c.Operation.row().params, content), nil
	case method != http.MethodPost && c.Operation != Extension:
		return nil, Errorf(InvalidRequest, "a %s request takes no body", method)
	}
	message := view.Request(c.Form(), nil, body)
	if !message.Body().IsObject() {
		message.Body().Fail("must be an object")
	}
	// A JSON-RPC handler that is mounted at / would run such a body on any path.
	if message.Body().Exact("jsonrpc").ShortText(view.MaxID)+message.Body().Exact("method").ShortText(view.MaxID) != "" && message.Err() == nil {
		return nil, Errorf(InvalidRequest, "a JSON-RPC envelope was sent to an HTTP+JSON route")
	}
	return message, nil
}

func badFrame(cause error) *Error {
	err := Errorf(InvalidRequest, "%v", cause)
	err.compressed = errors.Is(cause, wire.ErrCompressed)
	return err
}

// readEnvelope reads the JSON-RPC 2.0 request object (§9.3). Even after a fault it takes the id and
// the method, which give the error its shape.
func (c *Call) readEnvelope(message *view.Message) *Error {
	envelope := message.Root()
	if !envelope.IsObject() && message.Err() == nil {
		return Errorf(InvalidRequest, "send one JSON-RPC request object; A2A has no batches")
	}
	jsonrpc, id := envelope.Exact("jsonrpc").ShortText(view.MaxID), envelope.Exact("id")
	c.rpcMethod = envelope.Exact("method").ShortText(view.MaxID)
	envelope.Exact("params")
	if isNumber := jsontext.Value(id.Raw()).Kind() == '0'; (isNumber || id.IsText()) && len(id.Raw()) <= view.MaxID {
		c.id = bytes.Clone(id.Raw())
	} else if id.Given() {
		id.Fail("must be a string or a number of at most %d bytes", view.MaxID)
	}
	if m, ok := rpcMethods[c.rpcMethod]; ok {
		c.Operation, c.Version = m.op, m.version
	} else if slices.Contains(c.router.extensions, c.rpcMethod) {
		c.Operation = Extension
	}

	switch err := Invalid(message.Err()); {
	case err != nil && err.Reason == InvalidParams:
		err.Reason = InvalidRequest
		return err
	case err != nil:
		return err
	case jsonrpc != "2.0" || c.rpcMethod == "":
		return Errorf(InvalidRequest, `a JSON-RPC request needs "jsonrpc":"2.0" and a "method"`)
	case c.Operation == "":
		return Errorf(MethodNotFound, "%s is no A2A method", quote(c.rpcMethod))
	}
	return nil
}

// openQuery returns a view of the query as if it were a JSON object, so that its parameters are
// read by the same rules as those in a body (§11.5).
func (c *Call) openQuery() *view.Message {
	object := []byte("{")
	for key, values := range c.query {
		for _, text := range values {
			// Quoting replaces bytes that are not UTF-8, and no valid value has those.
			object, _ = jsontext.AppendQuote(object, key)
			object, _ = jsontext.AppendQuote(append(object, ':'), text)
			object = append(object, ',')
		}
	}
	return view.Request(c.Version.Traits().forms[REST], nil, append(bytes.TrimSuffix(object, []byte(",")), '}'))
}

// readParams fills in the call from the message in its body, which may be nil, and from its query.
// It returns the one of the two that has the parameters.
func (c *Call) readParams(inBody *view.Message) (*view.Message, *Error) {
	p, message := paramReader{Call: c}, inBody
	if len(c.query) > 0 || inBody == nil {
		message = c.openQuery()
		if c.Binding == REST {
			p.readNames(message.Body())
			if c.Operation == CreatePushConfig {
				p.readWebhook(message.Body())
			}
		} else { // no server takes the tenant from there, so it could mislead
			agree(&p.repeatedTenant, message.Body().Exact("tenant"))
		}
		if err := Invalid(message.Err()); err != nil {
			return nil, err
		}
	}
	if inBody != nil {
		message = inBody
		if params := message.Body(); params.IsObject() || c.Operation != Extension {
			p.readNames(params)
			p.readObjects(params)
		}
	}
	p.checkWhole(message.Body())
	return message, Invalid(message.Err())
}

// paramReader fills in a Call.
type paramReader struct {
	*Call
	sawMessage bool
	// repeatedTenant is a tenant that is given in a place which servers do not route by.
	repeatedTenant string
}

// agree sets an id that several places may give, but not differently. Empty means unset, as in proto3.
func agree(slot *string, v view.Value) { agreeOn(slot, v.ShortText(view.MaxID), v) }

func agreeOn(slot *string, id string, source view.Value) {
	if *slot != "" && id != "" && *slot != id {
		source.Fail("contradicts another part of the request")
	} else if id != "" {
		*slot = id
	}
}

// idNamesTask reports whether the parameter "id" is a task's. In an extension method named
// tasks/… it is so by convention.
func (c *Call) idNamesTask() bool {
	if c.Operation.Needs() == PushNotifications {
		return c.Version.Traits().ConfigIDParam != "id"
	}
	return c.Operation.has(namesTask) || c.Operation == Extension && strings.HasPrefix(c.rpcMethod, "tasks/")
}

// readNames reads the parameters that are single values, which a query can hold too.
func (p *paramReader) readNames(params view.Value) {
	agree(&p.tenant, params.Exact("tenant"))
	if p.Operation == ListTasks || p.Operation == Extension {
		agree(&p.ContextID, params.Exact("contextId"))
	}
	if p.Operation.has(namesTask) || p.Operation == Extension {
		agree(&p.TaskID, params.Exact("taskId"))
	}
	if p.Operation.has(namesTask) {
		p.readResource(params.Exact("name"))
		p.readResource(params.Exact("parent"))
	}
	if p.idNamesTask() {
		agree(&p.TaskID, params.Exact("id"))
	}
	if p.namesConfig() && p.Binding != REST {
		id := params.Exact(p.Version.Traits().ConfigIDParam)
		agreeOn(&p.ConfigID, id.ShortText(view.MaxURL), id)
	}
}

func (c *Call) namesConfig() bool {
	return c.Operation == GetPushConfig || c.Operation == DeletePushConfig
}

// readResource takes the task's id from a 0.3 resource name.
func (p *paramReader) readResource(v view.Value) {
	name := v.ShortText(view.MaxID)
	path, ok := strings.CutPrefix(name, "tasks/")
	id, rest, _ := strings.Cut(path, "/")
	// Servers find the id with unanchored patterns, so "tasks/" may occur only once.
	if name != "" && (!ok || id == "" || strings.Contains("/"+path, "/tasks/") || rest != "" && !strings.HasPrefix(rest, "pushNotificationConfigs")) {
		v.Fail("must have the form tasks/{id} or tasks/{id}/pushNotificationConfigs/{id}")
	}
	agreeOn(&p.TaskID, id, v)
	if config, named := strings.CutPrefix(rest, "pushNotificationConfigs/"); named && p.namesConfig() {
		agreeOn(&p.ConfigID, config, v)
	}
}

// PushConfigs returns each object in the call's parameters that some server would take for a push
// notification config.
func (c *Call) PushConfigs(params view.Value) []view.Value {
	switch {
	case c.Operation == CreatePushConfig:
		config := params.Exact("config")
		return []view.Value{params, params.Exact("pushNotificationConfig"), config, config.Exact("pushNotificationConfig")}
	case c.Operation.Sends():
		return slices.Collect(params.Exact("configuration").Each("taskPushNotificationConfig"))
	}
	return nil
}

// readWebhook takes the URL of a push notification config, and reports whether it has one.
func (p *paramReader) readWebhook(config view.Value) bool {
	v := config.Exact("url")
	url := v.ShortText(view.MaxURL)
	if url != "" {
		p.Webhooks = append(p.Webhooks, Webhook{URL: url, Field: v.Path()})
	}
	return url != ""
}

func (p *paramReader) readObjects(params view.Value) {
	if p.Operation == CreatePushConfig {
		config := params.Exact("config")
		p.readResource(config.Exact("name"))
		agree(&p.TaskID, config.Exact("taskId"))
		for _, config := range p.PushConfigs(params) {
			p.readWebhook(config)
		}
	}
	if !p.Operation.Sends() {
		return
	}
	for message := range params.Each("message") {
		p.readMessage(message)
	}
	for _, config := range p.PushConfigs(params) {
		agree(&p.repeatedTenant, config.Exact("tenant"))
		p.readOtherTask(config.Exact("taskId"))
		if !p.readWebhook(config) { // the rules about webhooks apply all the same
			p.Webhooks = append(p.Webhooks, Webhook{Field: config.Exact("url").Path()})
		}
	}
	params.Exact("metadata")
}

func (p *paramReader) readMessage(message view.Value) {
	p.sawMessage = true
	agree(&p.ContextID, message.Exact("contextId"))
	agree(&p.TaskID, message.Exact("taskId"))
	message.Exact("metadata")
	for id := range message.Exact("referenceTaskIds").Elements() {
		p.readOtherTask(id)
	}
	// An agent's echo of these is withheld if they are another's, which would tell the client that they exist.
	for _, id := range message.UnknownTasks() {
		p.addOtherTask(id, message)
	}
	for parts := range message.Each("parts") {
		for part := range parts.Elements() {
			p.readMediaTypes(part)
		}
	}
}

func (p *paramReader) readOtherTask(v view.Value) { p.addOtherTask(v.ShortText(view.MaxID), v) }

func (p *paramReader) addOtherTask(id string, source view.Value) {
	switch {
	case id == "":
	case len(p.OtherTaskIDs) == maxReferences:
		source.Fail("refers to more than %d tasks", maxReferences)
	default:
		p.OtherTaskIDs = append(p.OtherTaskIDs, id)
	}
}

// readMediaTypes takes the media types that a part names, or else those that its content implies.
func (p *paramReader) readMediaTypes(part view.Value) {
	isTyped := false
	add := func(mediaType string) {
		if mediaType == "" || slices.Contains(p.MediaTypes, mediaType) {
			return
		}
		if len(p.MediaTypes) == maxListed {
			part.Fail("makes more than %d media types in one message", maxListed)
		}
		p.MediaTypes = append(p.MediaTypes, mediaType)
	}
	for _, holder := range [...]view.Value{part, part.Exact("file")} {
		for named := range holder.Each("mediaType") {
			isTyped = isTyped || !named.Blank()
			add(named.ShortText(view.MaxID))
		}
	}
	for _, kind := range [...]view.PartKind{view.TextPart, view.DataPart, view.RawPart, view.URLPart, "file"} {
		if part.Exact(string(kind)).Given() && !isTyped {
			add(kind.DefaultMediaType())
		}
	}
	part.Exact("metadata")
}

// checkWhole makes the checks that need the whole request, such as those for required members.
func (p *paramReader) checkWhole(params view.Value) {
	switch {
	case p.Operation.Sends() && !p.sawMessage:
		params.Get("message").Fail("is required")
	case p.Operation.has(namesTask) && p.TaskID == "" && p.idNamesTask() && p.Operation != CreatePushConfig:
		params.Get("id").Fail("is required")
	case p.Operation.has(namesTask) && p.TaskID == "":
		params.Get("taskId").Fail("is required")
	case p.repeatedTenant != "" && p.repeatedTenant != p.tenant:
		params.Get("tenant").Fail("differs between the places that give it")
	case p.Operation == CreatePushConfig && len(p.Webhooks) == 0:
		p.Webhooks = []Webhook{{Field: "url"}}
	}
}
