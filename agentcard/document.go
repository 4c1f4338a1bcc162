package agentcard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"

	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
)

const (
	maxDepth      = 64
	maxContainers = 50_000 // bounds recursion before the depth is known
)

// object is a JSON object of unknown form. Its numbers are json.Number.
type object = map[string]any

// parseDocument reads JSON as people save it: with a byte order mark, comments
// or trailing commas.
func parseDocument(data []byte) (object, error) {
	if len(data) > MaxSize {
		return nil, errors.New("the card is larger than 1 MiB")
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the card is empty")
	}
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) > maxContainers {
		return nil, fmt.Errorf("the card has more than %d objects and arrays", maxContainers)
	}
	text, err = standardJSON(text)
	if err != nil {
		return nil, fmt.Errorf("the card is not JSON: %w", err)
	}

	// Unlike encoding/json, jsontext refuses duplicate keys and invalid UTF-8, which would
	// make the card ambiguous.
	for strict := jsontext.NewDecoder(bytes.NewReader(text)); ; {
		if _, err := strict.ReadToken(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("the card must be UTF-8 JSON with each key once: %w", err)
		}
		if strict.StackDepth() > maxDepth {
			return nil, fmt.Errorf("the card is nested more than %d levels deep", maxDepth)
		}
	}
	return decodeObject(text)
}

// decodeObject decodes a JSON object, and keeps its numbers as they are written.
func decodeObject(text []byte) (object, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var doc object
	if err := decoder.Decode(&doc); err != nil || doc == nil {
		return nil, errors.New("the card must be a JSON object")
	}
	return doc, nil
}

// standardJSON blanks out comments and trailing commas.
func standardJSON(text []byte) ([]byte, error) {
	// hujson works in place, and wants a line break after a last comment.
	return hujson.Standardize(append(bytes.Clone(text), '\n'))
}
