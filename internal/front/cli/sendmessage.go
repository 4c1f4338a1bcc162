package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file makes a message from the arguments of send.

// maxSent is the most bytes of a message's texts, data and files together.
const maxSent = 64 << 20

var errTooMuch = errors.New("a message may hold 64 MiB at most")

// message returns no parts if the command is only to wait for a task. texts has one text, or none.
func (f *sendFlags) message(texts []string, stdin io.Reader) (parts []view.Part, _ error) {
	room := &room{maxSent}
	for _, text := range texts {
		if text == "-" {
			content, err := room.readText(stdin)
			if err != nil {
				return nil, fmt.Errorf("standard input: %w", err)
			}
			text = string(content)
		}
		if !utf8.ValidString(text) {
			return nil, errors.New("the text is not UTF-8; send other bytes with --file")
		} else if text != "" {
			parts = append(parts, textPart(text))
		}
	}
	for _, data := range f.data {
		part, err := room.dataPart(data)
		if err != nil {
			return nil, fmt.Errorf("--data: %w", err)
		}
		parts = append(parts, part)
	}
	for _, name := range f.files {
		part, err := room.filePart(name)
		if err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
		parts = append(parts, part)
	}
	switch {
	case len(parts) == 0 && (f.task == "" || len(texts) > 0):
		return nil, errors.New("there is nothing to send; give a text after the URL, or --data or --file")
	case f.wait <= 0:
		return nil, errors.New("--wait takes a duration above 0, such as 5m")
	}
	return parts, nil
}

func textPart(text string) view.Part {
	return view.Part{Kind: view.TextPart, Content: view.Literal([]byte(text))}
}

// room is what is left of maxSent.
type room struct{ bytes int64 }

func (r *room) read(from io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(from, r.bytes+1))
	r.bytes -= int64(len(content))
	if r.bytes < 0 {
		return nil, errTooMuch
	}
	return content, err
}

func (r *room) readText(from io.Reader) ([]byte, error) {
	content, err := r.read(from)
	if err != nil {
		return nil, err
	}
	return textfile.Decode(content)
}

func (r *room) readFile(name string, read func(io.Reader) ([]byte, error)) ([]byte, error) {
	file, err := os.Open(name) //nolint:gosec // the user names the file
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return read(file)
}

func (r *room) dataPart(argument string) (_ view.Part, err error) {
	json := []byte(argument)
	if name, isFile := strings.CutPrefix(argument, "@"); isFile {
		json, err = r.readFile(name, r.readText)
	}
	if err != nil {
		return view.Part{}, err
	}
	data := view.Request(view.JSON, nil, bytes.TrimSpace(json))
	if err := data.Err(); err != nil || !data.Root().Given() {
		return view.Part{}, fmt.Errorf(`expected JSON in UTF-8, such as '{"month": 3}', or @ and the name of a file: %w`, cmp.Or(err, errors.New("it is null")))
	}
	return view.Part{Kind: view.DataPart, Content: data.Root()}, nil
}

func (r *room) filePart(name string) (view.Part, error) {
	content, err := r.readFile(name, r.read)
	// Agents compare the type with their input modes, which have no parameters.
	mediaType, _, _ := strings.Cut(cmp.Or(mime.TypeByExtension(filepath.Ext(name)), http.DetectContentType(content)), ";")
	return view.Part{
		Kind: view.RawPart, Content: view.Literal(content), MediaType: view.Literal([]byte(mediaType)),
		Filename: view.Literal([]byte(strings.ToValidUTF8(filepath.Base(name), "_"))),
	}, err
}
