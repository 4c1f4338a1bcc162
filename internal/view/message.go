package view

import (
	"cmp"
	"fmt"
	"strings"
)

// Limits on what is read, all far above real use.
const (
	// MaxID is the most bytes in an id, a tenant, a method's name or a media type.
	MaxID = 1024
	// MaxURL is the most bytes in a webhook's URL or a page token.
	MaxURL = 8192
	// maxDepth is the most levels that a client's JSON may nest. An agent's may nest twice as
	// deep, or one caller's message could make a task or a list unreadable.
	maxDepth = 128
	// maxKeyBytes limits each key in a client's JSON.
	maxKeyBytes = 64 << 10
)

// Message is a view of one request, response or event. It is not for concurrent use.
type Message struct {
	Form Form

	data []byte
	// body is the type of the parameters or the result.
	body       *Type
	isResponse bool

	isRead bool
	root   node
	// nodes has room for the members of a usual message, of which usedNodes are taken.
	nodes     *nodeBlock
	usedNodes int
	event     Event
	// hasUnknown says that JSON has a member, at any depth, which its type does not know.
	hasUnknown bool
	err        error
	edits      []edit
	// twins removes each object that stands a second time, under its other spelling. An edited
	// message must not keep such an unedited copy.
	twins []edit
}

// Request returns a view of a request with parameters of a type. It is read strictly, as it
// comes from a client. For a gRPC request, data has no frame.
func Request(form Form, params *Type, data []byte) *Message {
	return &Message{Form: form, body: params, data: data}
}

// Response returns a view of a response, or of one event, with a result of a type.
func Response(form Form, result *Type, data []byte) *Message {
	return &Message{Form: form, body: result, data: data, isResponse: true}
}

// Unreadable returns a response that could not even be taken out of its framing.
func Unreadable(cause error) *Message { return &Message{isResponse: true, isRead: true, err: cause} }

// With returns a view of other bytes in the same form, such as the edited message.
func (m *Message) With(data []byte) *Message {
	return &Message{Form: m.Form, body: m.body, data: data, isResponse: m.isResponse}
}

// Bytes returns the message as it came, without any edits.
func (m *Message) Bytes() []byte { return m.data }

// IsEmpty reports whether a message that has arrived whole has no bytes.
func (m *Message) IsEmpty() bool { return len(m.data) == 0 && m.body != nil }

// Release makes the view forget its bytes, before their memory serves another message. None of its
// values may be used after that. The message may be nil.
func (m *Message) Release() {
	if m == nil {
		return
	}
	if m.nodes != nil {
		clear(m.nodes[:m.usedNodes])
		nodeBlocks.Put(m.nodes)
	}
	*m = Message{isRead: true, err: m.err}
}

// Err returns the first fault that reading has met so far. That is a [*Fault], unless the
// message is [Unreadable].
func (m *Message) Err() error {
	m.Root()
	return m.err
}

// Root returns the whole message, with its JSON-RPC envelope if it has one.
func (m *Message) Root() Value {
	if !m.isRead {
		m.isRead = true
		m.readRoot()
	}
	if m.root.end == 0 && !m.Form.protobuf {
		return Value{message: m}
	}
	return Value{message: m, node: &m.root}
}

// Body returns a request's parameters, or a response's result.
func (m *Message) Body() Value {
	switch root := m.Root(); {
	case !m.Form.enveloped:
		return root
	case m.isResponse:
		return root.Exact("result")
	default:
		return root.Exact("params")
	}
}

func (m *Message) readRoot() {
	m.root = node{end: len(m.data), of: m.body, kind: withLength}
	switch {
	case m.Form.protobuf:
		m.readProtobuf(&m.root)
		return
	case m.isResponse && m.Form.enveloped:
		m.root.of = m.body.inEnvelope
	case m.isResponse:
		m.root.of = cmp.Or(m.body.inJSON, m.body)
	case m.Form.enveloped:
		m.root.of = rpcRequest
	default:
		m.root.of = AnyParams
	}
	if m.body != Other { // Those are mostly values that the gateway has made, which nobody releases.
		m.nodes = nodeBlocks.Get().(*nodeBlock)
	}
	m.readJSON()
}

// node is the place of a value in a message.
type node struct {
	// spelling is the name under which the value stands. It is nil for the root, and for
	// what no type describes.
	spelling *spelling
	// of is the value's type, or for a list that of its elements.
	of *Type
	// The value lies between from and end. Its key or tag begins at start.
	start, from, end int
	// members are those that the type knows. For a list they are its elements, if isIndexed.
	members []node

	// kind is the first byte of a JSON value, or one of the kinds below.
	kind                byte
	isList, isIndexed   bool
	hasUnknown, hasTwin bool
	// misspelled and repeated say that servers differ in how they read the member.
	misspelled, repeated bool
}

// The kinds of a protobuf field, which are no bytes of UTF-8. One with a length may be a text or an object.
const (
	withLength byte = 0xff - iota
	varint
	fixedSize
)

// Fault is what is wrong with a message. It never quotes the message.
type Fault struct {
	Kind FaultKind
	// Field is the path to the value at fault, such as "message.taskId". It is empty if the
	// fault is in the message as a whole.
	Field   string
	Problem string
}

// FaultKind says what kind of rule a message breaks.
type FaultKind int

// The kinds of fault.
const (
	BadValue FaultKind = iota
	BadSyntax
	OverLimit
)

func (f *Fault) Error() string { return strings.TrimSpace(f.Field + " " + f.Problem) }

func (m *Message) fail(kind FaultKind, format string, args ...any) {
	if m.err == nil {
		m.err = &Fault{Kind: kind, Problem: fmt.Sprintf(format, args...)}
	}
}

func (m *Message) failTooDeep() {
	m.fail(OverLimit, "the body is nested more than %d levels deep", maxDepth)
}

// Fail gives the message a fault in this value, unless it has one already.
func (v Value) Fail(format string, args ...any) {
	if v.message == nil || v.message.err != nil {
		return
	}
	fault := &Fault{Field: v.Path(), Problem: fmt.Sprintf(format, args...)}
	if fault.Field == "" {
		fault.Problem = "the message's body " + fault.Problem
	}
	v.message.err = fault
}

// Path returns the names that lead to the value, from the message's body on.
func (v Value) Path() string {
	var names []string
	for n := &v.message.root; n != nil && v.parent != nil && n != v.parent; {
		inList := n.isList
		n = n.memberAt(v.parent.from)
		if n != nil && !inList {
			names = append(names, n.spelling.key)
		}
	}
	if v.name != "" {
		names = append(names, v.name)
	}
	if v.message.Form.enveloped && len(names) > 0 && (names[0] == "params" || names[0] == "result") {
		names = names[1:]
	}
	return strings.Join(names, ".")
}

// memberAt returns the member that includes an offset, or nil.
func (n *node) memberAt(offset int) *node {
	for i := range n.members {
		if n.members[i].from <= offset && offset <= n.members[i].end {
			return &n.members[i]
		}
	}
	return nil
}
