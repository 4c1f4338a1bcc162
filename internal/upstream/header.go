package upstream

import "net/http"

// SavedHeader is a header as it was before a handler got it. It is a list, because that costs each
// call less than a copy of the map. It holds the values themselves, as a handler may change them in place.
type SavedHeader []headerValue

type headerValue struct {
	name, value string
	// isNone stands for a name without a value, which keeps a proxy or a server from adding that field.
	isNone bool
}

// usualHeaderValues is more than the header of a usual request has.
const usualHeaderValues = 24

// SaveHeader returns the fields that a header has now.
func SaveHeader(header http.Header) SavedHeader { return SavedHeader(nil).with(header) }

func (saved SavedHeader) with(header http.Header) SavedHeader {
	for name, values := range header {
		if len(values) == 0 {
			saved = append(saved, headerValue{name: name, isNone: true})
		}
		for _, value := range values {
			saved = append(saved, headerValue{name: name, value: value})
		}
	}
	return saved
}

// Restore gives a header the saved fields, and no others.
func (saved SavedHeader) Restore(header http.Header) {
	clear(header)
	for _, field := range saved {
		if field.isNone {
			header[field.name] = nil
		} else {
			header[field.name] = append(header[field.name], field.value)
		}
	}
}
