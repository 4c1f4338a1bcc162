package service

import (
	"context"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/guardservice"
)

// PresidioPath is that of the analyzer below its base URL.
const PresidioPath = "/analyze"

// Presidio asks Presidio's analyzer.
type Presidio struct {
	Endpoint *Endpoint
	Language string
	// Entities is empty for all that the analyzer knows.
	Entities       []string
	ScoreThreshold float64
}

type analysis struct {
	Text           []string `json:"text"`
	Language       string   `json:"language"`
	Entities       []string `json:"entities,omitempty"`
	ScoreThreshold float64  `json:"score_threshold"`
}

// entity has offsets that count code points, as Python does.
type entity struct {
	Type  string `json:"entity_type"`
	Start *int   `json:"start"`
	End   *int   `json:"end"`
}

// Inspect implements [guardservice.Service].
func (p *Presidio) Inspect(ctx context.Context, _ guardservice.Call, texts []string) (verdict guardservice.Verdict, _ error) {
	results, err := post[[][]entity](ctx, p.Endpoint, analysis{texts, p.Language, p.Entities, p.ScoreThreshold})
	if err != nil {
		return verdict, err
	} else if len(results) != len(texts) {
		return verdict, p.Endpoint.nonsense("does not have one list for each text")
	}
	for i, entities := range results {
		if entities == nil || slices.ContainsFunc(entities, func(e entity) bool { return e.Type == "" || e.Start == nil || e.End == nil }) {
			return verdict, p.Endpoint.nonsense("has an entity without its type or its place")
		}
		offsets := byteOffsets(texts[i], entities)
		for _, e := range entities {
			start, end := offsets[*e.Start], offsets[*e.End]
			if start < 0 || end <= start {
				return verdict, p.Endpoint.nonsense("has an entity that is not in its text")
			}
			verdict.Findings = append(verdict.Findings, guardservice.Finding{Text: i, Start: start, End: end, Kind: strings.ToLower(e.Type)})
		}
	}
	return verdict, nil
}

// byteOffsets returns the offset in bytes for each start and end of some entities. That is -1 for one outside the text.
func byteOffsets(text string, entities []entity) map[int]int {
	if len(entities) == 0 {
		return nil
	}
	offsets := map[int]int{}
	for _, e := range entities {
		offsets[*e.Start], offsets[*e.End] = -1, -1
	}
	count := 0
	for at := range text + " " {
		if _, isWanted := offsets[count]; isWanted {
			offsets[count] = at
		}
		count++
	}
	return offsets
}
