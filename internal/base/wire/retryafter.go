package wire

import (
	"net/http"
	"strconv"
	"time"
)

// RetryAfter returns how long a response asks its client to wait, or 0 (RFC 9110 §10.2.3).
func RetryAfter(header http.Header) time.Duration {
	if seconds, err := strconv.ParseUint(header.Get("Retry-After"), 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}
