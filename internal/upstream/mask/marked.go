package mask

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
)

// Marked masks the secrets that are a mark followed by a [crypto/rand.Text]. Those need not be known, and
// no format escapes their characters. The mark stays, so nothing of a stream has to be held back.
type Marked struct {
	Mark string
	// tail is the end of the pieces so far, as they came.
	tail []byte
}

// textLength is that of a rand.Text.
const textLength = 26

func isBase32(c byte) bool { return 'A' <= c && c <= 'Z' || '2' <= c && c <= '7' }

// Bytes masks a whole message in place, and reports whether it had a mark.
func (m *Marked) Bytes(data []byte) (found bool) {
	for {
		_, after, hasMark := bytes.Cut(data, []byte(m.Mark))
		if !hasMark {
			return found
		}
		for i := 0; i < min(len(after), textLength) && isBase32(after[i]); i++ {
			after[i] = '*'
		}
		data, found = after, true
	}
}

// Text returns a text with its secrets masked.
func (m *Marked) Text(text string) string {
	if !strings.Contains(text, m.Mark) {
		return text
	}
	data := []byte(text)
	m.Bytes(data)
	return string(data)
}

// Header masks the secrets in a header.
func (m *Marked) Header(header http.Header) { maskHeader(header, m.Text) }

// Piece returns the next piece of a stream, masked. It does not change the bytes that it is given.
func (m *Marked) Piece(piece []byte) []byte {
	reach, before, masked := len(m.Mark)+textLength, len(m.tail), piece
	m.tail = append(m.tail, piece[:min(len(piece), reach)]...)
	if mark := []byte(m.Mark); bytes.Contains(m.tail, mark) || bytes.Contains(piece, mark) {
		masked = slices.Concat(m.tail[:before], piece)
		m.Bytes(masked)
		masked = masked[before:]
	}
	latest := m.tail
	if len(piece) > reach {
		latest = piece
	}
	m.tail = append(m.tail[:0], latest[max(0, len(latest)-reach):]...)
	return masked
}
