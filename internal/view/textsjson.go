package view

import (
	"bytes"
	"hash/maphash"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// This file walks the texts of JSON.

// region says what an object is that no type describes.
type region int

const (
	// inData is the sender's own, where every key and value is a text.
	inData region = iota
	// inUnknown is an error, or a member of a later version. It may hold ids, and words that clients go by.
	inUnknown
)

// typed walks the next value, which should be an object of a type or a list of those.
func (w *walk) typed(of *Type) {
	switch w.peek() {
	case '[':
		w.each(func([]byte, int) bool {
			w.typed(of)
			return w.err == nil
		})
	case '{':
		var p part
		w.members(of, &p)
		for _, file := range p.files {
			w.jsonFile(file.from, file.end, p.mediaType)
		}
	default:
		w.free(nil, inUnknown)
	}
}

func (w *walk) members(of *Type, p *part) {
	keys := objectKeys{from: w.at}
	w.each(func(quoted []byte, start int) bool {
		key := w.keyOf(quoted)
		known, _ := of.lookUp(key)
		kind, from := w.peek(), w.at
		switch {
		case known == nil || bytes.IndexByte(key, '[') >= 0:
			w.freeMember(&keys, key, start, len(quoted), inUnknown)
		case known.of == fileType && kind == '{':
			w.members(fileType, p)
		case known.of != nil:
			w.typed(known.of)
		case of == partType && known.name == "data" && dialects[w.message.Form.dialect].wrapsData:
			w.typed(dataWrapper)
		case known.says == saysText && kind == '"':
			w.string(nil, from)
		case known.says == saysURL && kind == '"':
			w.jsonURL()
		case known.kind == bytesField && kind == '"':
			w.text()
			p.files = append(p.files, protoField{node: node{from: from, end: w.at}})
			w.take(sizeOfNode, 0)
		case known.name == "mediaType" && kind == '"':
			w.text()
			p.noteMediaType(shortContent(w.data[from:w.at]))
		case known.says == saysError:
			w.free(nil, inUnknown)
		case known.says != saysNothing || kind == '{' || kind == '[' && !known.repeated:
			w.free(nil, inData)
		default:
			w.skip()
		}
		return w.err == nil
	})
}

// sizeOfNode is about that of a node, or of an entry in a map.
const sizeOfNode = 128

// keyOf decodes a key of any length.
func (w *walk) keyOf(quoted []byte) []byte {
	if len(quoted) <= maxKeyBytes || !w.take(0, len(quoted)) {
		return unquoteKey(quoted)
	}
	key, _ := jsontext.AppendUnquote(nil, quoted) // half a surrogate pair becomes U+FFFD
	return key
}

// free walks the next value, which stands under a key or nil.
func (w *walk) free(key []byte, in region) {
	switch kind, from := w.peek(), w.at; kind {
	case '{', '[':
		keys := objectKeys{from: from}
		w.each(func(quoted []byte, start int) bool {
			if quoted == nil {
				w.free(key, in)
			} else {
				w.freeMember(&keys, w.keyOf(quoted), start, len(quoted), in)
			}
			return w.err == nil
		})
	case '"':
		w.string(key, 0)
	case 't', 'f', 'n':
		w.skip()
	default:
		w.number()
		if replacement := w.say(Text{Content: plainNumber(w.data[from:w.at]), Key: key}); replacement != nil {
			w.edit(from, w.at, quoted(replacement))
		}
	}
}

// errorKeys are those of errors and their details (§9.5, §11.6).
var errorKeys = []string{"@type", "code", "data", "description", "details", "domain", "error", "field", "fieldViolations", "message", "metadata", "reason", "status", "value"}

// freeMember walks a key, which has a length at an offset, and the value that comes next.
func (w *walk) freeMember(keys *objectKeys, key []byte, start, length int, in region) {
	isOurs := in == inUnknown && (isIDName(key) || slices.Contains(errorKeys, string(key)))
	if !isOurs {
		if replacement := w.say(Text{Content: key}); replacement != nil {
			w.edit(start, start+length, quoted(keys.unique(w, replacement, w.eachJSONKey)))
		}
	}
	if kind, from := w.peek(), w.at; isOurs && kind != '{' && kind != '[' {
		w.skip()
		if isIDName(key) || isSymbol(string(key), w.data[from:w.at]) {
			return
		}
		w.at = from
	}
	w.free(key, in)
}

// isSymbol reports whether the value of a member of an error is one that clients go by.
func isSymbol(key string, value []byte) bool {
	const longestCode = len("-32768")
	switch key {
	case "code":
		return len(value) <= longestCode
	case "reason", "status":
		return len(bytes.Trim(value, `"ABCDEFGHIJKLMNOPQRSTUVWXYZ_`)) == 0
	case "@type":
		return bytes.HasPrefix(value, []byte(`"type.googleapis.com/`))
	}
	return key == "domain" && string(value) == `"a2a-protocol.org"`
}

// content reads the next string, and returns that decoded.
func (w *walk) content() []byte {
	from := w.at
	w.text()
	raw := w.data[from:w.at]
	if bytes.IndexByte(raw, '\\') < 0 || !w.take(0, len(raw)) {
		return raw[1 : len(raw)-1]
	}
	w.decoded, _ = jsontext.AppendUnquote(slices.Grow(w.decoded[:0], len(raw)), raw) // half a surrogate pair becomes U+FFFD
	return w.decoded
}

func (w *walk) string(key []byte, at int) {
	from := w.at
	if replacement := w.say(Text{Content: w.content(), Key: key, At: at}); replacement != nil {
		w.edit(from, w.at, quoted(replacement))
	}
}

func (w *walk) jsonURL() {
	from := w.at
	if replacement := w.url(w.content()); replacement != nil {
		w.edit(from, w.at, quoted(replacement))
	}
}

func (w *walk) jsonFile(from, end int, mediaType string) {
	if !w.take(0, end-from) {
		return
	}
	encoded, _ := jsontext.AppendUnquote(nil, w.data[from:end]) // what is left of a bad string is no base64
	if replacement := w.base64File(encoded, mediaType, from); replacement != nil {
		w.edit(from, end, quoted(replacement))
	}
}

func quoted(text []byte) []byte {
	encoded, _ := jsontext.AppendQuote(nil, text) // what is not UTF-8 becomes U+FFFD
	return encoded
}

// plainNumber writes a whole number without a fraction or an exponent.
func plainNumber(written []byte) []byte {
	const longestFloat = 32
	if len(written) > longestFloat || !bytes.ContainsAny(written, "eE") {
		return bytes.TrimSuffix(written, []byte(".0"))
	}
	number, _ := strconv.ParseFloat(string(written), 64) // which is infinite if it is out of range
	return floatText(number)
}

func floatText(number float64) []byte {
	const firstWithExponent = 1e21 // as in JavaScript
	if number == math.Trunc(number) && math.Abs(number) < firstWithExponent {
		return strconv.AppendFloat(nil, number, 'f', -1, 64)
	}
	return strconv.AppendFloat(nil, number, 'g', -1, 64)
}

// objectKeys keeps the keys of an object apart when some of them are replaced. Readers would refuse an
// object with a key twice, or lose one of its values.
type objectKeys struct {
	from, end int
	// taken has the hashes of the keys, once the first is replaced, and renamed counts those that got a number.
	taken   map[uint64]bool
	renamed int
}

var keySeed = maphash.MakeSeed()

// unique returns a key that the object does not have: the wanted one, or that with a number.
func (o *objectKeys) unique(w *walk, wanted []byte, eachKey func(from, end int, visit func([]byte))) []byte {
	if o.taken == nil {
		taken := map[uint64]bool{}
		eachKey(o.from, o.end, func(key []byte) { w.noteKey(taken, key) })
		o.taken = taken
	}
	key := wanted
	for o.taken[maphash.Bytes(keySeed, key)] {
		o.renamed++
		key = strconv.AppendInt(append(slices.Clip(wanted), ' '), int64(o.renamed+1), 10)
	}
	w.noteKey(o.taken, key)
	return key
}

func (w *walk) noteKey(taken map[uint64]bool, key []byte) {
	if w.take(sizeOfNode/4, 0) {
		taken[maphash.Bytes(keySeed, key)] = true
	}
}

func (w *walk) eachJSONKey(from, _ int, visit func([]byte)) {
	r := w.message.jsonReader(from, len(w.data))
	r.each(func(quoted []byte, _ int) bool {
		visit(unquoteKey(quoted))
		r.skip()
		return true
	})
}
