package agentcard

import (
	"encoding/json"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/gowebpki/jcs"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"
)

// Canonical returns the payload that §8.4.1 defines for a card. It is also the
// card's normal JSON form, without signatures.
func Canonical(card *a2apb.AgentCard) ([]byte, error) {
	return canonicalJSON(unsignedTree(card))
}

func unsignedTree(card *a2apb.AgentCard) object {
	doc := tree(card.ProtoReflect())
	delete(doc, "signatures")
	return doc
}

// canonicalJSON is RFC 8785.
func canonicalJSON(doc object) ([]byte, error) {
	encoded, err := json.Marshal(doc)
	if err != nil {
		return nil, err
	}
	return jcs.Transform(encoded)
}

// tree returns a message as JSON values. A field is there if it is set or
// required (§8.4.1).
func tree(msg protoreflect.Message) object {
	if params, ok := msg.Interface().(*structpb.Struct); ok {
		return params.AsMap()
	}
	doc := object{}
	fields := msg.Descriptor().Fields()
	for i := range fields.Len() {
		fd := fields.Get(i)
		if !msg.Has(fd) && !required(fd) {
			continue
		}
		switch value := msg.Get(fd); {
		case fd.IsMap():
			entries := object{}
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				entries[key.String()] = leaf(fd.MapValue(), entry)
				return true
			})
			doc[fd.JSONName()] = entries
		case fd.IsList():
			items := make([]any, value.List().Len())
			for n := range items {
				items[n] = leaf(fd, value.List().Get(n))
			}
			doc[fd.JSONName()] = items
		default:
			doc[fd.JSONName()] = leaf(fd, value)
		}
	}
	return doc
}

func leaf(fd protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if fd.Message() != nil {
		return tree(value.Message())
	}
	return value.Interface()
}

func required(fd protoreflect.FieldDescriptor) bool {
	behaviours, _ := proto.GetExtension(fd.Options(), annotations.E_FieldBehavior).([]annotations.FieldBehavior)
	return slices.Contains(behaviours, annotations.FieldBehavior_REQUIRED)
}

// pruned is the payload that the JavaScript and Python SDKs sign and verify:
// the canonical one without "", null, [] and {}, removed bottom-up.
func pruned(doc object) object {
	kept, _ := prune(doc, false).(object)
	if kept == nil {
		return object{}
	}
	return kept
}

func prune(value any, falseToo bool) any {
	switch v := value.(type) {
	case object:
		kept := object{}
		for key, item := range v {
			if item = prune(item, falseToo); item != nil {
				kept[key] = item
			}
		}
		if len(kept) == 0 {
			return nil
		}
		return kept
	case []any:
		var kept []any
		for _, item := range v {
			if item = prune(item, falseToo); item != nil {
				kept = append(kept, item)
			}
		}
		if len(kept) == 0 {
			return nil
		}
		return kept
	case string, bool:
		if v == "" || falseToo && v == any(false) {
			return nil
		}
	}
	return value
}
