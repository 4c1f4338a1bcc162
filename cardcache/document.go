package cardcache

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Document is a public JSON document with its cache validators.
type Document struct {
	body     []byte
	tag      string // the ETag without W/
	modified time.Time

	// These header values are built once and shared by all responses. The slices have no
	// spare capacity, so a later handler that appends to one gets a copy.
	etag, lastModified, cacheControl, length []string
}

var (
	jsonType  = []string{"application/json"}
	anyOrigin = []string{"*"}
)

// NewDocument returns a document whose ETag comes from digest. The ETag is weak,
// since equal digests may stand for bodies whose signatures differ. If previous
// has the same digest, it is returned instead.
func NewDocument(body, digest []byte, maxAge time.Duration, previous *Document) *Document {
	d := &Document{body: body, modified: time.Now().Truncate(time.Second)}
	d.tag = `"` + base64.RawURLEncoding.EncodeToString(digest[:min(len(digest), 18)]) + `"`
	if previous != nil && previous.tag == d.tag {
		return previous
	}
	// Two versions within one second must not look alike to If-Modified-Since.
	if previous != nil && !d.modified.After(previous.modified) {
		d.modified = previous.modified.Add(time.Second)
	}
	d.etag = []string{"W/" + d.tag}
	d.lastModified = []string{d.modified.UTC().Format(http.TimeFormat)}
	d.cacheControl = []string{"public, max-age=" + strconv.Itoa(int(maxAge.Seconds()))}
	d.length = []string{strconv.Itoa(len(body))}
	return d
}

// ETag returns the value of the ETag header.
func (d *Document) ETag() string { return d.etag[0] }

// ServeHTTP serves GET, HEAD and CORS preflight requests, for any origin.
func (d *Document) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h["Access-Control-Allow-Origin"] = anyOrigin
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		h.Set("Allow", "GET, HEAD, OPTIONS")
		if r.Method != http.MethodOptions {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		h.Set("Access-Control-Allow-Headers", "*, Authorization")
		w.WriteHeader(http.StatusNoContent)
		return
	}

	h["Etag"], h["Cache-Control"] = d.etag, d.cacheControl
	if d.unchangedFor(r.Header) {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	h["Last-Modified"], h["Content-Type"], h["Content-Length"] = d.lastModified, jsonType, d.length
	w.WriteHeader(http.StatusOK)
	if r.Method == http.MethodGet {
		_, _ = w.Write(d.body) // fails only if the client has disconnected
	}
}

// unchangedFor reports whether the client's cached copy is current. If-None-Match takes
// precedence over If-Modified-Since (RFC 9110 §13.2.2).
func (d *Document) unchangedFor(h http.Header) bool {
	if tags := h["If-None-Match"]; tags != nil {
		all := strings.Join(tags, ",")
		return all == "*" || strings.Contains(all, d.tag)
	}
	if h["If-Modified-Since"] == nil {
		return false
	}
	since, err := http.ParseTime(h["If-Modified-Since"][0])
	return err == nil && !d.modified.After(since)
}
