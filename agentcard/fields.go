package agentcard

import (
	"encoding/json"
	"strconv"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"
)

// message fills msg from value, field by field, as the proto describes it.
func (r *reader) message(path string, value any, msg protoreflect.Message) {
	obj, ok := value.(object)
	if !ok {
		r.note(Error, path, "must be an object")
		return
	}
	switch typed := msg.Interface().(type) {
	case *structpb.Struct:
		r.params(path, obj, typed)
		return
	case *a2apb.AgentSkill:
		typed.SecurityRequirements = r.skillRequirements(path, obj)
	}

	fields := msg.Descriptor().Fields()
	for i := range fields.Len() {
		fd := fields.Get(i)
		if value := r.takeField(path, obj, fd.JSONName()); value != nil {
			r.field(joinPath(path, fd.JSONName()), value, msg, fd)
		}
	}
	for _, key := range sortedKeys(obj) {
		r.note(Repair, joinPath(path, key), "is no field of a 1.0 card, and is dropped")
	}
}

func (r *reader) field(path string, value any, msg protoreflect.Message, fd protoreflect.FieldDescriptor) {
	switch {
	case fd.IsMap(): // the only map that reaches this pass is the scopes of an OAuth flow
		scopes := msg.Mutable(fd).Map()
		if described, ok := value.(object); ok {
			for _, name := range sortedKeys(described) {
				text, _ := described[name].(string)
				scopes.Set(protoreflect.ValueOfString(name).MapKey(), protoreflect.ValueOfString(text))
			}
			return
		}
		r.note(Repair, path, "a list is read as scopes without descriptions")
		for _, name := range asList(value) {
			scopes.Set(protoreflect.ValueOfString(r.text(path, name)).MapKey(), protoreflect.ValueOfString(""))
		}
	case fd.IsList():
		if _, ok := value.([]any); !ok {
			r.note(Repair, path, "a single value is read as a list of one")
		}
		list := msg.Mutable(fd).List()
		for i, item := range asList(value) {
			switch {
			case item == nil:
				r.note(Repair, indexPath(path, i), "null is read as absent")
			case fd.Message() != nil:
				r.message(indexPath(path, i), item, list.AppendMutable().Message())
			default:
				list.Append(protoreflect.ValueOfString(r.text(indexPath(path, i), item)))
			}
		}
	case fd.Message() != nil:
		r.message(path, value, msg.Mutable(fd).Message())
	case fd.Kind() == protoreflect.BoolKind:
		msg.Set(fd, protoreflect.ValueOfBool(r.boolean(path, value)))
	default:
		msg.Set(fd, protoreflect.ValueOfString(r.text(path, value)))
	}
}

func (r *reader) text(path string, value any) string {
	switch v := value.(type) {
	case nil:
	case string:
		return v
	case json.Number:
		r.note(Repair, path, "a number is read as the text %q", v)
		return v.String()
	default:
		r.note(Error, path, "must be a string")
	}
	return ""
}

func (r *reader) boolean(path string, value any) bool {
	if b, ok := value.(bool); ok {
		return b
	}
	word, _ := value.(string)
	word = strings.ToLower(strings.TrimSpace(word))
	if word == "true" || word == "false" {
		r.note(Repair, path, "a string is read as the boolean %s", word)
		return word == "true"
	}
	r.note(Error, path, "must be true or false")
	return false
}

// params reads an extension's parameters, which pass untouched.
func (r *reader) params(path string, obj object, into *structpb.Struct) {
	eachLeaf(path, obj, r.checkNumber)
	parsed, err := structpb.NewStruct(obj)
	if err != nil {
		r.note(Error, path, "%v", err)
		return
	}
	into.Fields = parsed.GetFields()
}

// checkNumber refuses a whole number that canonicalisation would silently change. RFC
// 8785 writes a number with the shortest digits that give the same float64.
func (r *reader) checkNumber(path string, value any) {
	if n, ok := value.(json.Number); ok {
		if f, _ := n.Float64(); !strings.ContainsAny(n.String(), ".eE") && strconv.FormatFloat(f, 'f', -1, 64) != n.String() {
			r.note(Error, path, "a whole number with this many digits cannot be signed exactly; write it as a string")
		}
	}
}
