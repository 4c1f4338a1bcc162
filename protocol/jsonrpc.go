package protocol

import (
	"bytes"
	"slices"
	"strings"
)

// envelope is the JSON-RPC 2.0 request object (§9.3).
var envelope = shape{
	text("jsonrpc", 0, func(s *scan, v string) { s.rpc.version = v }),
	text("method", 0, func(s *scan, v string) { s.rpc.method = v }),
	{name: "id", read: (*scan).readID},
	{name: "params", read: (*scan).readParams},
}

// rpcState is what has been seen of the envelope.
type rpcState struct {
	version, method string
	inParams        bool
	params          []byte // set aside because they came before the method
}

// rpcQuery covers the one query parameter that could mislead: no JSON-RPC
// server takes the tenant from there.
var rpcQuery = shape{text("tenant", 0, takeRepeatedTenant)}

func (s *scan) readRPC(body []byte) {
	s.readQuery(rpcQuery)
	s.readJSON(body, func() {
		if s.dec.PeekKind() != '{' {
			s.fail(Errorf(InvalidRequest, "send one JSON-RPC request object; A2A has no batches"))
		}
		s.object(envelope, nil)
	})
	if s.rpc.version != "2.0" || s.rpc.method == "" {
		s.fail(Errorf(InvalidRequest, `a JSON-RPC request needs "jsonrpc":"2.0" and a "method"`))
	}
	if !s.resolveMethod() {
		s.fail(Errorf(MethodNotFound, "%s is no A2A method", quote(s.rpc.method)))
	}
	if s.err == nil && s.rpc.params != nil {
		s.readJSON(s.rpc.params, s.readParams)
	}
}

func (s *scan) resolveMethod() bool {
	c := s.call
	if m, ok := rpcMethods[s.rpc.method]; ok {
		c.Operation, c.Version = m.op, m.version
	} else if slices.Contains(c.router.extensions, s.rpc.method) {
		c.Operation = Extension
	}
	return c.Operation != ""
}

func (s *scan) readID() {
	kind := s.dec.PeekKind()
	id := s.skip()
	if s.broken || kind != '"' && kind != '0' || len(id) > maxIDLength {
		s.fail(Errorf(InvalidRequest, `"id" must be a string or a number of at most %d bytes`, maxIDLength))
		return
	}
	s.call.id = bytes.Clone(id)
}

func (s *scan) readParams() {
	if !s.resolveMethod() {
		s.rpc.params = s.skip()
		return
	}
	params := requestShape(s.call.Operation, s.call.Version)
	if s.call.Operation == Extension {
		if s.dec.PeekKind() != '{' {
			s.skip()
			return
		}
		if strings.HasPrefix(s.rpc.method, "tasks/") {
			params = taskExtensionRequest
		}
	}
	s.inParams(params)
}

// inParams reads the params object. Its fields are named from there down, as in the
// other bindings.
func (s *scan) inParams(params shape) {
	outer := s.path
	s.path, s.rpc.inParams = s.path[len(s.path):], true
	s.object(params, nil)
	s.path, s.rpc.inParams = outer, false
}
