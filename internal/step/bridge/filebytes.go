package bridge

import (
	"encoding/base64"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// fileBytes copies a member that is base64, and gives it the standard alphabet
// and padding, which is all that some receivers read. The field is its name in
// the source.
func (t *translator) fileBytes(name, field string, v value) {
	v = v.or(value(`""`))
	if v.kind() != '"' {
		t.fail(field, "must be a string")
	}
	if t.name(name); t.err != nil {
		return
	}
	twice, room := t.call.Endpoint.Via.Base64Twice, len(v)+len("==")
	if twice {
		room += base64.StdEncoding.EncodedLen(room)
	}
	t.err = t.out.Append(room, func(out []byte) ([]byte, error) {
		// Some encoders escape "/", "+" or "=", and some break lines.
		out, err := jsontext.AppendUnquote(append(out, '"'), v)
		digits, ok := wire.StandardBase64(out[1:])
		if ok && twice && t.isResponse {
			out, _ = base64.RawStdEncoding.AppendDecode(out[:1+digits], out[1:1+digits]) // they have been checked
			out = append(out[:1], out[1+digits:]...)
			digits, ok = wire.StandardBase64(out[1:])
		}
		if err != nil || !ok {
			return nil, &fieldError{field, "must be base64"}
		}
		out = append(out[:1+digits], "=="[:-digits&3]...)
		if once := len(out); twice && !t.isResponse {
			out = base64.StdEncoding.AppendEncode(out, out[1:])
			out = append(out[:1], out[once:]...)
		}
		return append(out, '"'), nil
	})
}
