package wire

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// foreign stands for an event with a line that is content, and no field.
const foreign = "(foreign)"

// split feeds a stream in pieces of one size, and returns each event's data.
func split(t *testing.T, stream string, size int) (data []string) {
	var events Events
	var held, passed []byte
	for piece := range slices.Chunk([]byte(stream), size) {
		for len(piece) > 0 {
			n, ended := events.Next(piece)
			if n == 0 {
				t.Fatal("no progress")
			}
			held, piece = append(held, piece[:n]...), piece[n:]
			if ended {
				data = append(data, dataOf(held)...)
				passed, held = append(passed, held...), nil
			}
		}
	}
	if string(passed)+string(held) != stream {
		t.Fatalf("passed %q and held %q of %q", passed, held, stream)
	}
	return data
}

// dataOf returns an event's data, or nothing if it has none.
func dataOf(event []byte) []string {
	var lines []string
	for line, err := range DataLines(event) {
		if err != nil {
			return []string{foreign}
		}
		lines = append(lines, string(line))
	}
	if lines == nil {
		return nil
	}
	return []string{strings.Join(lines, "\n")}
}

// plainly is the WHATWG algorithm on a whole stream.
func plainly(stream string) (data []string) {
	lines := regexp.MustCompile("\r\n|\r|\n").Split(stream, -1)
	var parts []string
	bad := false
	for _, line := range lines[:len(lines)-1] {
		switch name, value, _ := strings.Cut(line, ":"); {
		case name == "data":
			parts = append(parts, strings.TrimPrefix(value, " "))
		case line == "" && bad:
			data, parts, bad = append(data, foreign), nil, false
		case line == "" && parts != nil:
			data, parts = append(data, strings.Join(parts, "\n")), nil
		case strings.TrimSpace(name) == "data", strings.IndexAny(strings.TrimSpace(name), `{["<`) == 0:
			bad = true
		}
	}
	return data
}

func FuzzSSE(f *testing.F) {
	for _, stream := range []string{
		"data: a\n\ndata:b\ndata: c\n\n", "id: 1\r\ndata: a\r\n\r\n: comment\r\n\r\n", "data: a\r\rdata: b\r\n\ndata: open", "\n\ndata:\n\n", "data\n\n{}\n\n",
		": one\ndata: a\n: two\nheartbeat: 1\n\n: three\r\n data: b\n\n",
	} {
		f.Add(stream, uint8(0))
		f.Add(stream, uint8(200))
	}
	f.Fuzz(func(t *testing.T, stream string, size uint8) {
		if got, want := split(t, stream, int(size)+1), plainly(stream); !slices.Equal(got, want) && !strings.Contains(stream, "\ufeff") {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestFrames(t *testing.T) {
	frame := Frame([]byte("abc"))
	for n := range frame {
		if _, err := Unframe(frame[:n]); err == nil {
			t.Errorf("took %d bytes for a whole frame", n)
		}
	}
	if message, err := Unframe(frame); err != nil || !bytes.Equal(message, []byte("abc")) {
		t.Errorf("got %q, %v", message, err)
	}
}

func TestFramesEndWhereTheirLengthSays(t *testing.T) {
	stream := slices.Concat(Frame([]byte("abc")), Frame(nil), Frame(make([]byte, 300)))
	for size := 1; size <= len(stream); size++ {
		var frames Frames
		var ends []int
		consumed := 0
		for piece := range slices.Chunk(stream, size) {
			for len(piece) > 0 {
				n, ended := frames.Next(piece)
				piece, consumed = piece[n:], consumed+n
				if ended {
					ends = append(ends, consumed)
				}
			}
		}
		if !slices.Equal(ends, []int{8, 13, len(stream)}) {
			t.Fatalf("in pieces of %d, messages end at %v", size, ends)
		}
	}
}

func TestCommentBetweenEventsEndsWithItsLine(t *testing.T) {
	var events Events
	if n, ended := events.Next([]byte(": ping\ndata: a\n")); n != len(": ping\n") || !ended {
		t.Errorf("consumed %d, ended %t", n, ended)
	}
	if _, ended := events.Next([]byte("data: a\n: inside\n")); ended {
		t.Error("a comment ended the event that it is in")
	}
}

func TestEscape(t *testing.T) {
	if got := Escape("a b\r\nX: é%", ""); got != "a%20b%0D%0AX:%20%C3%A9%25" {
		t.Errorf("got %q", got)
	}
}
