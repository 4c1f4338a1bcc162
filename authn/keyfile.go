package authn

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/textfile"
)

const maxKeyFileSize = 16 << 20

// keyFile holds the keys of a file together with those of the Caddyfile. A file
// that turns bad or goes missing leaves the last good keys in force.
type keyFile struct {
	path  string
	fixed keyTable
	keys  atomic.Pointer[keyTable]

	mu       sync.Mutex
	seen     os.FileInfo
	loadedAt time.Time
	fault    error
}

func (*keyFile) cost(string) int64 { return cheapGuess }

func (f *keyFile) verify(_ *http.Request, _ netip.Addr, key string) (*grant, error) {
	return f.keys.Load().find(key)
}

func (f *keyFile) load() error {
	f.seen, _ = os.Stat(f.path) // before reading, so that no change is missed
	text, err := textfile.Read(f.path, maxKeyFileSize)
	if err != nil {
		return fmt.Errorf("keys_file: %w", err)
	}
	keys := maps.Clone(f.fixed)
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	for i, line := range strings.Split(lines, "\n") {
		if err := addKeyLine(keys, line); err != nil {
			return fmt.Errorf("keys_file %s, line %d: %w", f.path, i+1, err)
		}
	}
	f.keys.Store(&keys)
	f.loadedAt = time.Now()
	return nil
}

var (
	plainWord = regexp.MustCompile(`^\pL{1,15}[.:]?$`)
	variable  = regexp.MustCompile(`^(\$?\{.*\}|\$[A-Z][A-Z0-9_]*|%\w+%|<.*>)$`)
)

// addKeyLine refuses the lines that would silently make a key of something else.
// Its errors do not quote the line, which holds a secret.
func addKeyLine(keys keyTable, line string) error {
	columns := strings.Fields(line)
	if comment := slices.IndexFunc(columns, func(c string) bool { return c[0] == '#' }); comment >= 0 {
		columns = columns[:comment]
	}
	text := strings.Join(columns, " ")
	switch {
	case len(columns) == 0:
		return nil
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("it holds an invisible character or is not UTF-8")
	case len(columns) == 1 || strings.ContainsAny(text, `,;|"'“”‘’`) || strings.HasSuffix(columns[0], ":"):
		return errors.New("expected <caller> <key> [<scopes...>], separated by spaces and without quotes")
	case strings.HasPrefix(columns[0], "//") || strings.HasPrefix(columns[0], "--"):
		return errors.New("start a comment with #")
	case len(columns[1]) < 8 || plainWord.MatchString(columns[1]):
		return errors.New("the second column is too short for a key (8 characters, or 16 if all are letters); start a heading or a note with #")
	case variable.MatchString(columns[1]):
		return errors.New("placeholders are not expanded in this file; write the key, or its hash from `caddy a2a apikey`")
	}
	return keys.add(Key{columns[0], columns[1], columns[2:]})
}

func (f *keyFile) maintain(_ time.Time, force bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, _ := os.Stat(f.path)
	unchanged := info == nil && f.seen == nil ||
		info != nil && f.seen != nil && os.SameFile(info, f.seen) && info.ModTime().Equal(f.seen.ModTime()) && info.Size() == f.seen.Size()
	if unchanged && !force {
		return nil
	}
	f.fault = f.load()
	return f.fault
}

func (f *keyFile) health() Health {
	f.mu.Lock()
	defer f.mu.Unlock()
	return newHealth(f.loadedAt, f.fault)
}

func newHealth(refreshedAt time.Time, fault error) Health {
	h := Health{OK: fault == nil && !refreshedAt.IsZero(), RefreshedAt: refreshedAt}
	if fault != nil {
		h.Error = fault.Error()
	}
	return h
}
