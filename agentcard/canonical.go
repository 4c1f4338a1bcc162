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
	return canonicalJSON(unsignedValues(card))
}

func unsignedValues(card *a2apb.AgentCard) object {
	doc := jsonValues(card.ProtoReflect())
	delete(doc, "signatures")
	return doc
}

// canonicalJSON encodes doc in the canonical form of RFC 8785.
func canonicalJSON(doc object) ([]byte, error) {
	encoded, err := json.Marshal(doc)
	if err != nil {
		return nil, err
	}
	return jcs.Transform(encoded)
}

// jsonValues converts a protobuf message to generic JSON values. It includes each field that is
// set or required (§8.4.1).
func jsonValues(msg protoreflect.Message) object {
	if params, ok := msg.Interface().(*structpb.Struct); ok {
		return params.AsMap()
	}
	doc := object{}
	fields := msg.Descriptor().Fields()
	for i := range fields.Len() {
		fd := fields.Get(i)
		if !msg.Has(fd) && !isRequired(fd) {
			continue
		}
		switch value := msg.Get(fd); {
		case fd.IsMap():
			entries := object{}
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				entries[key.String()] = jsonValue(fd.MapValue(), entry)
				return true
			})
			doc[fd.JSONName()] = entries
		case fd.IsList():
			items := make([]any, value.List().Len())
			for n := range items {
				items[n] = jsonValue(fd, value.List().Get(n))
			}
			doc[fd.JSONName()] = items
		default:
			doc[fd.JSONName()] = jsonValue(fd, value)
		}
	}
	return doc
}

func jsonValue(fd protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if fd.Message() != nil {
		return jsonValues(value.Message())
	}
	return value.Interface()
}

func isRequired(fd protoreflect.FieldDescriptor) bool {
	behaviours, _ := proto.GetExtension(fd.Options(), annotations.E_FieldBehavior).([]annotations.FieldBehavior)
	return slices.Contains(behaviours, annotations.FieldBehavior_REQUIRED)
}

// pruned returns the form of a card that the JavaScript and Python SDKs sign and verify:
// the canonical form with every "", null, [] and {} removed, bottom-up.
func pruned(doc object) object {
	kept, _ := prune(doc, false).(object)
	if kept == nil {
		return object{}
	}
	return kept
}

// prune removes the empty values inside value, and returns nil if nothing is left. With
// dropFalse, false counts as empty too.
func prune(value any, dropFalse bool) any {
	switch v := value.(type) {
	case object:
		kept := object{}
		for key, item := range v {
			item = prune(item, dropFalse)
			if item != nil {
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
			item = prune(item, dropFalse)
			if item != nil {
				kept = append(kept, item)
			}
		}
		if len(kept) == 0 {
			return nil
		}
		return kept
	case string, bool:
		if v == "" || dropFalse && v == any(false) {
			return nil
		}
	}
	return value
}
