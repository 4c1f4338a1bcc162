package upstream

import "net/http"

// SavedHeader is a receiver's header as it was before the agent's fields were added. It is a list,
// because that costs each call less than a copy of the map.
type SavedHeader []headerField

type headerField struct {
	name   string
	values []string
}

// SaveHeader returns the fields that a header has now.
func SaveHeader(header http.Header) (saved SavedHeader) {
	for name, values := range header {
		saved = append(saved, headerField{name, values})
	}
	return saved
}

// Restore gives a header the saved fields, and no others.
func (saved SavedHeader) Restore(header http.Header) {
	clear(header)
	for _, field := range saved {
		header[field.name] = field.values
	}
}
