package view

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"
)

// Type describes a kind of object. schema.go has those of A2A.
type Type struct {
	fields []field
	// tag is the object's "kind", in a dialect that has that member.
	tag string
	// inJSON reads a body of this type in JSON, and inEnvelope a JSON-RPC message around it.
	inJSON, inEnvelope *Type

	spellings []*spelling
	byKey     map[string]*spelling
	byNumber  [dialectCount][maxFieldNumber + 1]*spelling
}

const maxFieldNumber = 8

// fieldKind says what a member holds.
type fieldKind int

const (
	textField fieldKind = iota
	bytesField
	numberField
	boolField
	stateField
	roleField
	timeField
	objectField
	// structField and valueField hold content of the sender's own: an object, or any value.
	structField
	valueField
)

// saying is what a member holds of the things that its sender says.
type saying int

const (
	// saysNothing is for ids, states and the like.
	saysNothing saying = iota
	saysText
	saysURL
	saysData
	saysError
)

// field describes a member.
type field struct {
	// name is what code calls the member in every dialect.
	name string
	kind fieldKind
	of   *Type // for an objectField
	says saying
	// repeated marks a list. required marks a member without which its object cannot be
	// copied, and always one that is written even if it is empty.
	repeated, required, always bool
	// names holds the name that each dialect writes, which is empty if it lacks the member.
	names   [dialectCount]string
	numbers [dialectCount]protowire.Number
	// aliases are further names that are read. second is one that 0.3's JSON-RPC writes too.
	aliases []string
	second  string
}

// member returns a field with its numbers in the proto files of 1.0 and 0.3. A version has
// the member if it has a number for it.
func member(name string, kind fieldKind, number, number03 protowire.Number) field {
	f := field{name: name, kind: kind, numbers: [dialectCount]protowire.Number{number, number03, number03}}
	for d, number := range f.numbers {
		if number != 0 {
			f.names[d] = name
		}
	}
	if (kind == structField || kind == valueField) && f.names != [dialectCount]string{} {
		f.says = saysData
	}
	return f
}

func text(name string, number, number03 protowire.Number) field {
	return member(name, textField, number, number03)
}

func object(name string, of *Type, number, number03 protowire.Number) field {
	f := member(name, objectField, number, number03)
	f.of = of
	return f
}

// readOnly returns a field that is read from JSON, and is never written.
func readOnly(name string) field { return member(name, valueField, 0, 0) }

// leavesOpen reports whether a value of this field, given by its first byte, has content that no type
// describes. That is an object or an array under a field that is only read, such as "sessionId".
func (f *field) leavesOpen(first byte) bool {
	return (first == '{' || first == '[') && f.of == nil && f.names == [dialectCount]string{}
}

// only has the member written in some dialects and in no others. It is still read in all.
func (f field) only(in ...dialect) field {
	f.names = [dialectCount]string{}
	return f.called(f.name, in...)
}

// called gives the member a name in some dialects.
func (f field) called(name string, in ...dialect) field {
	for _, d := range in {
		f.names[d] = name
	}
	return f
}

func (f field) alias(names ...string) field {
	f.aliases = names
	return f
}

// twice has 0.3's JSON-RPC write the member under a second name too.
func (f field) twice(name string) field {
	f.second = name
	return f
}

func (f field) which(says saying) field {
	f.says = says
	return f
}

func (f field) list() field {
	f.repeated = true
	return f
}

func (f field) isRequired() field {
	f.required = true
	return f
}

func (f field) evenIfEmpty() field {
	f.always = true
	return f
}

// spelling is one name of a field. ProtoJSON also accepts that name in snake_case.
type spelling struct {
	*field
	key string
	// rank is lowest for the name that counts if a member is given under several.
	rank int
}

// newType returns a type with the fields. Of those with one name, the first counts.
func newType(fields ...field) *Type {
	t := &Type{byKey: map[string]*spelling{}}
	for _, f := range fields {
		if t.field(f.name) == nil {
			t.fields = append(t.fields, f)
		}
	}
	for i := range t.fields {
		f := &t.fields[i]
		keys := slices.Concat([]string{f.name}, f.names[:], f.aliases)
		for rank, key := range keys {
			if key != "" && slices.Index(keys, key) == rank {
				t.addSpelling(&spelling{f, key, rank})
			}
		}
	}
	return t
}

func (t *Type) addSpelling(s *spelling) {
	var snake strings.Builder
	for _, r := range s.key {
		if unicode.IsUpper(r) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(r))
	}
	t.spellings, t.byKey[s.key], t.byKey[snake.String()] = append(t.spellings, s), s, s
	for d, number := range s.numbers {
		if number != 0 && s.key == cmp.Or(s.names[d], s.name) {
			t.byNumber[d][number] = s
		}
	}
}

// ObjectWith returns the type of a JSON object outside A2A, for [Value.As].
func ObjectWith(name string) *Type { return newType(member(name, valueField, 0, 0).only(current)) }

func (t *Type) tagged(tag string) *Type {
	t.tag = tag
	return t
}

func (t *Type) field(name string) *field {
	for i := range t.fields {
		if t.fields[i].name == name {
			return &t.fields[i]
		}
	}
	return nil
}

// Writes reports whether a form has one of the type's members.
func (t *Type) Writes(form Form, name string) bool { return t.written(form, name) != nil }

func (t *Type) written(form Form, name string) *field {
	if f := t.field(name); f != nil && f.names[form.dialect] != "" {
		return f
	}
	return nil
}

// lookUp returns the name that some server would take a JSON key for, or nil. It also reports
// whether the key is a proper spelling. Go servers fold case, Unicode included, and Express
// reads the query parameter a[] as a.
func (t *Type) lookUp(key []byte) (_ *spelling, proper bool) {
	if s := t.byKey[string(key)]; s != nil {
		return s, true
	}
	key, _, _ = bytes.Cut(key, []byte("["))
	if bytes.ContainsAny(key, "_-") {
		key = slices.DeleteFunc(slices.Clone(key), func(c byte) bool { return c == '_' || c == '-' })
	}
	for _, s := range t.spellings {
		if len(key) >= len(s.key) && bytes.EqualFold(key, []byte(s.key)) {
			return s, false
		}
	}
	return nil, false
}

// Knows reports whether some server would take a key for one of the type's members.
func (t *Type) Knows(key string) bool { return t.member(key) != nil }

// member returns the member that some server would take a key for, or nil. The type may be nil.
func (t *Type) member(key string) (s *spelling) {
	if t != nil {
		s, _ = t.lookUp([]byte(key))
	}
	return s
}
