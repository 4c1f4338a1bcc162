package files

import (
	"bytes"
	"iter"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// This file decides which URLs are those of the agent's files. It is strict about a URL that is to become
// a link, and lenient about one that a client names.

// isPublic reports whether a URL is at the gateway's own host. An agent that knows its public address
// writes its files' URLs with that.
func (l *Links) isPublic(u *url.URL) bool {
	return address.Listener(u) == address.Listener(l.PublicURL)
}

// locate returns the path and query of a URL at the agent, or nil if it is not one of its files.
func (l *Linker) locate(text string) *url.URL {
	if u, err := url.Parse(text); err != nil || !l.IsAgents(u) && !l.isPublic(u) {
		return nil
	}
	return l.target(text)
}

// target is locate for a URL whose host is known to be the agent's.
func (l *Links) target(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || !fetch.IsURL(text) || u.User != nil || len(u.Host) > maxOrigin/2 {
		return nil
	}
	escaped, isBelow := u.EscapedPath(), true
	if l.isPublic(u) {
		escaped, isBelow = strings.CutPrefix(escaped, l.PublicURL.EscapedPath()+"/")
		escaped = "/" + escaped
	}
	if !isBelow || escaped == "" || slices.ContainsFunc(strings.Split(escaped[1:], "/"), isUnsafeSegment) {
		return nil
	}
	u.Path, _ = url.PathUnescape(escaped) // as it was escaped by that package
	u.RawPath, u.RawQuery = escaped, strings.ReplaceAll(u.RawQuery, " ", "%20")
	// The prefix itself is a directory, unless a query chooses the file.
	if !l.hasPrefix(u.Path) || slices.Contains(l.Prefixes, u.Path) && u.RawQuery == "" {
		return nil
	}
	return u
}

func (l *Links) hasPrefix(p string) bool {
	return slices.ContainsFunc(l.Prefixes, func(prefix string) bool { return strings.HasPrefix(p+"/", prefix+"/") })
}

// isUnsafeSegment reports whether some server would take a part of a path for anything but one name.
// Servers decode it once or several times, and some cut it at a semicolon or drop its last spaces.
func isUnsafeSegment(segment string) bool {
	const maxDecodings = 4
	for range maxDecodings {
		name, _, _ := strings.Cut(segment, ";")
		if strings.Trim(name, ". ") == "" || strings.ContainsAny(segment, `/\`) || strings.ContainsFunc(segment, unicode.IsControl) {
			return true
		}
		decoded := decodeLeniently(segment)
		if decoded == segment {
			return false
		}
		segment = decoded
	}
	return true
}

// decodeLeniently decodes the escapes in a text that may also have other percent signs.
func decodeLeniently(text string) string {
	pieces := strings.Split(text, "%")
	for i, piece := range pieces[1:] {
		pieces[i+1] = "%" + piece
		if decoded, err := url.PathUnescape(pieces[i+1]); err == nil {
			pieces[i+1] = decoded
		}
	}
	return strings.Join(pieces, "")
}

// mayBeFile reports whether a URL from urlsIn is one of the agent's files, or would be once it is cleaned.
func (l *Linker) mayBeFile(u *url.URL) bool {
	isPublic := l.isPublic(u)
	if !isPublic && !l.IsAgents(u) {
		return false
	}
	decoded := decodeLeniently(u.RawPath)
	return slices.ContainsFunc([]string{decoded, path.Clean(decoded)}, func(p string) bool {
		if isPublic {
			p = strings.TrimPrefix(p, l.PublicURL.Path)
		}
		return l.hasPrefix(p)
	})
}

var afterScheme = []byte("://")

// maxOrigin is the most bytes before a URL's path.
const maxOrigin = 512

// urlsIn yields each HTTP URL in some bytes with its offset, wherever it stands. Each has only its scheme,
// its host, and in RawPath the start of its path as it is written.
func urlsIn(text []byte) iter.Seq2[int, *url.URL] {
	return func(yield func(int, *url.URL) bool) {
		for at := bytes.Index(text, afterScheme); at >= 0; {
			from := at + len(afterScheme)
			rest, _, hasNext := bytes.Cut(text[from:], afterScheme)
			if u := urlAt(text[max(0, at-len("https")):at], rest); u != nil && !yield(at-len(u.Scheme), u) {
				return
			}
			at = from + len(rest)
			if !hasNext {
				return
			}
		}
	}
}

// urlAt returns the URL that has some bytes before and after its "://", or nil.
func urlAt(before, after []byte) *url.URL {
	scheme := strings.ToLower(string(before))
	if strings.HasSuffix(scheme, "http") {
		scheme = "http"
	}
	if end := bytes.IndexFunc(after, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"<>\?#`, r) }); end >= 0 {
		after = after[:end]
	}
	host, _, hasPath := bytes.Cut(after, []byte("/"))
	if scheme != "http" && scheme != "https" || !hasPath || len(host) > maxOrigin {
		return nil
	}
	u, err := url.Parse(scheme + "://" + string(host))
	if err != nil {
		return nil
	}
	u.RawPath = string(after[len(host):min(len(after), len(host)+maxLinkLength)])
	return u
}
