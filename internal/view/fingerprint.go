package view

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
)

// Fingerprint returns a hash of a send's message and metadata, without its configuration. That is the
// same in every form, however JSON is spelled or ordered. Changing it changes a stored format.
//
// A message that A2A 1.0.1 cannot describe, or that is too large to be decoded, is hashed as it is
// written. The only error is that other calls hold the memory.
func (m *Message) Fingerprint(memory *buffer.Account) ([]byte, error) {
	unused := memory.Buffer(buffer.Request, 0)
	f := fingerprint{Hash: sha256.New(), Writer: NewWriter(JSON, &unused)}
	earlierFault, params := m.Err(), m.Body()
	f.message(params.Get("message"))
	f.object(params.Get("metadata"))
	err := f.Close()
	if errors.Is(err, buffer.ErrNoRoom) {
		return nil, err
	}
	if err != nil || m.err != nil {
		f.Reset()
		f.add([]byte("as written"), params.Get("message").Raw(), params.Get("metadata").Raw())
	}
	m.err = earlierFault // the agent decides whether it takes the message
	return f.Sum(nil), nil
}

// fingerprint writes nothing with its Writer, which converts values and covers their memory.
type fingerprint struct {
	hash.Hash
	*Writer
}

// add hashes each piece with its length, so that no two series of pieces have the same bytes.
func (f fingerprint) add(pieces ...[]byte) {
	for _, piece := range pieces {
		_, _ = f.Write(binary.AppendUvarint(nil, uint64(len(piece)))) // a hash takes all
		_, _ = f.Write(piece)
	}
}

func (f fingerprint) message(message Value) {
	f.add([]byte{byte(message.Get("role").Role())}) //nolint:gosec // an index of a short list
	for _, name := range [...]string{"messageId", "contextId", "taskId"} {
		f.string(message.Get(name))
	}
	for _, name := range [...]string{"extensions", "referenceTaskIds", "parts"} {
		for element := range message.Get(name).Elements() {
			f.add([]byte(name))
			if name == "parts" {
				f.part(element.Part())
			} else {
				f.string(element)
			}
		}
	}
	f.add(nil)
	f.object(message.Get("metadata"))
	f.unknownMembers(message)
}

func (f fingerprint) part(p Part) {
	f.add([]byte(p.Kind), []byte(cmp.Or(p.MediaType.ShortText(MaxID), p.Kind.DefaultMediaType())))
	f.string(p.Filename)
	switch {
	case p.Kind == DataPart:
		p = f.withoutStruct(p)
		f.json(f.convert(p.Content, valueField, false))
	case p.Kind != RawPart:
		f.string(p.Content)
	case f.reserve(2 * len(p.Content.Raw())):
		f.add(p.Content.FileBytes())
	}
	if p.wasBoxed {
		p.Metadata = f.withBoxMark(p.Metadata, false)
	}
	f.object(p.Metadata)
	f.unknownMembers(p.source)
	f.unknownMembers(p.source.Get("file"))
}

func (f fingerprint) string(v Value) {
	if f.reserve(len(v.Raw())) {
		f.add(v.AppendText(make([]byte, 0, len(v.Raw()))))
	}
}

// object takes empty metadata for none.
func (f fingerprint) object(v Value) {
	if v.Empty() {
		f.add(nil)
	} else {
		f.json(f.convert(v, structField, false))
	}
}

// sortedMemberSize is about what sorting takes for each member of an object.
const sortedMemberSize = 64

// json keeps whole numbers as they are written, since RFC 8785 would round the large ones.
func (f fingerprint) json(v Value) {
	if !f.reserve(3*len(v.Raw()) + sortedMemberSize*bytes.Count(v.Raw(), []byte(":"))) {
		return
	}
	canonical := jsontext.Value(bytes.Clone(v.Raw()))
	f.Abort(canonical.Canonicalize(jsontext.CanonicalizeRawInts(false)))
	f.add(canonical)
}

// maxUnknownMembers is the most members of one object that are sorted, of those that no version defines.
const maxUnknownMembers = 100

func (f fingerprint) unknownMembers(object Value) {
	unknown := map[string]Value{}
	switch {
	case !object.Given() || !object.node.hasUnknown:
	case object.inProtobuf():
		object.Fail("has an unknown field")
	default:
		for key, member := range object.Members() {
			if unknown[key].node != nil || len(unknown) == maxUnknownMembers || len(key) == MaxID {
				object.Fail("has unknown members that cannot be sorted")
			} else if !object.node.of.Knows(key) && member.Given() {
				unknown[key] = member
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(unknown)) {
		f.add([]byte("unknown"), []byte(key))
		f.json(unknown[key])
	}
	f.add(nil)
}
