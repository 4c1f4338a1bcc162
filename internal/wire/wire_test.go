package wire

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// foreign stands for an event with a line that is no field.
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
			if held, piece = append(held, piece[:n]...), piece[n:]; ended {
				if d, err := EventData(held); err != nil {
					data = append(data, foreign)
				} else if d != nil {
					data = append(data, string(d))
				}
				passed, held = append(passed, held...), nil
			}
		}
	}
	if string(passed)+string(held) != stream || events.Between() != (held == nil) {
		t.Fatalf("passed %q and held %q of %q", passed, held, stream)
	}
	return data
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
		case !slices.Contains([]string{"", "event", "id", "retry"}, name):
			bad = true
		}
	}
	return data
}

func FuzzSSE(f *testing.F) {
	for _, stream := range []string{"data: a\n\ndata:b\ndata: c\n\n", "id: 1\r\ndata: a\r\n\r\n: comment\r\n\r\n", "data: a\r\rdata: b\r\n\ndata: open", "\n\ndata:\n\n", "data\n\n{}\n\n"} {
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
		if _, err := Unframe(frame[:n]); err == nil || FrameLength(frame[:n]) != 0 {
			t.Errorf("took %d bytes for a whole frame", n)
		}
	}
	if message, err := Unframe(frame); err != nil || !bytes.Equal(message, []byte("abc")) || FrameLength(append(frame, 0)) != len(frame) {
		t.Errorf("got %q, %v", message, err)
	}
}

func TestEscape(t *testing.T) {
	if got := Escape("a b\r\nX: é%", ""); got != "a%20b%0D%0AX:%20%C3%A9%25" {
		t.Errorf("got %q", got)
	}
}
