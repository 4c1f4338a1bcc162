package authn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/base/keyline"
	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
)

const (
	maxKeyFileSize = 16 << 20
	// minKeyLength is the length from which a word could be a key, in the file or in a log.
	minKeyLength = 8
	// maxReportedLines is how many of a file's bad lines an error names.
	maxReportedLines = 5

	// maxRewriteTime is how long a file may look as if it were being rewritten, before it
	// counts as it is.
	maxRewriteTime = 5 * time.Second
	// firstLoadWait is how long a new config waits for a file that has just been emptied.
	firstLoadWait = 2 * time.Second
)

// keyFile keeps a scheme's keys up to date with a file. A file that cannot be read
// leaves them as they are.
type keyFile struct {
	*apiKey
	path string
	// fixed holds the keys of the Caddyfile.
	fixed keyTable

	mu sync.Mutex
	// inForce is the file as it was when it was last loaded, and lastSeen as it was at the
	// latest check. changedAt is when they began to differ.
	inForce, lastSeen os.FileInfo
	changedAt         time.Time
	loadedAt          time.Time
	fault             error
}

// loadFirst is the load for a new config, which has no earlier keys to keep in force.
func (f *keyFile) loadFirst() error {
	for deadline := time.Now().Add(firstLoadWait); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		info, err := os.Stat(f.path)
		if err != nil || info.Size() > 0 || time.Since(info.ModTime()) > firstLoadWait {
			break
		}
	}
	return f.maintain(time.Now(), true)
}

// maintain loads the file if it has changed. A file that is being rewritten lacks keys for a
// moment, so without force a change counts only once it looks complete: the file has keys, and
// has not changed since the previous check. That holds for a new file too, as some editors move
// the old one away before they write.
func (f *keyFile) maintain(now time.Time, force bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.successor.Load() != nil {
		return nil
	}
	previous := f.lastSeen
	f.lastSeen, _ = os.Stat(f.path) // before reading, so that no change is missed
	if isUnchanged(f.lastSeen, f.inForce) && !force {
		f.changedAt = time.Time{}
		return nil
	}
	f.changedAt = cmp.Or(f.changedAt, now)
	keys, fault := f.read()
	atRest := isUnchanged(f.lastSeen, previous)
	hasKeys := len(keys) > len(f.fixed)
	if !force && now.Sub(f.changedAt) < maxRewriteTime && (!atRest || !hasKeys && fault == nil) {
		return nil
	}
	f.inForce, f.changedAt, f.fault = f.lastSeen, time.Time{}, fault
	if keys != nil {
		f.keys.Store(&keys)
	}
	if fault == nil {
		f.loadedAt = now
	}
	return fault
}

// isUnchanged compares two states of a file. Each is nil if there was no file.
func isUnchanged(a, b os.FileInfo) bool {
	return a == nil && b == nil || os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
}

// read returns the keys of the file's good lines even if others are bad, so that a typing
// error cannot hold up the removal of a key. They are nil if the file cannot be read.
func (f *keyFile) read() (keyTable, error) {
	text, err := textfile.Read(f.path, maxKeyFileSize)
	if err != nil {
		return nil, fmt.Errorf("keys_file: %w", err)
	}
	before, keys, kept := *f.keys.Load(), maps.Clone(f.fixed), keyTable{}
	var faults []error
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	for i, line := range strings.Split(lines, "\n") {
		err := addKeyLine(keys, line)
		if err == nil {
			continue
		}
		if granted := keyOnBadLine(line, before); granted != nil {
			kept[keyIndex(granted.secret[:])] = granted
		}
		if len(faults) < maxReportedLines {
			faults = append(faults, fmt.Errorf("keys_file %s, line %d: %w", f.path, i+1, err))
		}
	}
	maps.Copy(kept, keys)
	return kept, errors.Join(faults...)
}

// punctuation holds the characters that people put between or around columns. A valid
// line has none of them.
const punctuation = `,;|"'“”‘’`

// keyOnBadLine returns the key in force whose caller and secret are the first two columns
// of a bad line, or nil if there is none. Such a line is being edited, not removed, so
// its key stays as it was.
func keyOnBadLine(line string, inForce keyTable) *grant {
	columns := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) || strings.ContainsRune(punctuation, r) })
	if len(columns) < 2 {
		return nil
	}
	digest, _ := digestOf(columns[1]) // a malformed hash matches no key
	if granted := inForce.find(digest); granted != nil && granted.subject == columns[0] {
		return granted
	}
	return nil
}

var (
	plainWord   = regexp.MustCompile(`^\pL{1,15}[.:]?$`)
	placeholder = regexp.MustCompile(`^(\$?\{.*\}|\$[A-Z][A-Z0-9_]*|%\w+%|<.*>)$`)
)

// addKeyLine adds the key on one line of the file, if it has one. It refuses a line on
// which something else, such as a heading or a placeholder, would silently become a key.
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
	case len(columns) == 1 || strings.ContainsAny(text, punctuation) || strings.HasSuffix(columns[0], ":"):
		return errors.New("expected <caller> <key> [<scopes...>], separated by spaces and without quotes")
	case strings.HasPrefix(columns[0], "//") || strings.HasPrefix(columns[0], "--"):
		return errors.New("start a comment with #")
	case keyline.NamesAttribute(columns[0]) || keyline.NamesAttribute(columns[1]):
		return keyline.ErrMisplaced
	case len(columns[1]) < minKeyLength || plainWord.MatchString(columns[1]):
		return errors.New("the second column is too short for a key (8 characters, or 16 if all are letters); start a heading or a note with #")
	case placeholder.MatchString(columns[1]):
		return errors.New("placeholders are not expanded in this file; write the key, or its hash from `caddy a2a apikey`")
	}
	granted, err := keyline.Parse(columns[2:])
	if err != nil {
		return err
	}
	return keys.add(Account{Caller: columns[0], Secret: columns[1], Scopes: granted.Scopes, NotAfter: granted.NotAfter, ID: granted.ID})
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
