package upstream

import "net/http"

// savedHeader is a header as it was before a handler got it. Few are ever restored, so unlike a
// clone it needs no allocation.
type savedHeader []headerValue

type headerValue struct {
	name, value string
	// isNone stands for a name without a value, which keeps a proxy from adding that field.
	isNone bool
}

// usualHeaderValues is more than the header of a usual request has.
const usualHeaderValues = 24

func (s savedHeader) with(h http.Header) savedHeader {
	for name, values := range h {
		if len(values) == 0 {
			s = append(s, headerValue{name: name, isNone: true})
		}
		for _, value := range values {
			s = append(s, headerValue{name: name, value: value})
		}
	}
	return s
}

func (s savedHeader) restore() http.Header {
	h := http.Header{}
	for _, saved := range s {
		if saved.isNone {
			h[saved.name] = nil
		} else {
			h[saved.name] = append(h[saved.name], saved.value)
		}
	}
	return h
}
