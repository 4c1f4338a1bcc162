package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file saves the files of an answer. Nothing leaves the directory, and nothing in it is replaced.

// Limits on saving.
const (
	maxDownloads = 1 << 30 // bytes in all
	downloadWait = 10 * time.Minute
	maxFileName  = 120 // bytes
	maxNamesakes = 10_000
)

func (p *printer) openDirectory(name string) (err error) {
	err = os.MkdirAll(name, 0o750)
	if err == nil {
		p.directory, err = os.OpenRoot(name)
	}
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	return nil
}

// save returns the path of the new file, or "" for a URL that is not the agent's to be fetched.
func (p *printer) save(ctx context.Context, part answer.Part) (string, error) {
	if part.Kind != view.URLPart {
		return p.create(fileName(part), bytes.NewReader(part.Content))
	}
	ctx, cancel := context.WithTimeout(ctx, downloadWait)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, string(part.Content), nil)
	if err != nil || !fetch.SameOrigin(r.URL, p.agent.origin) {
		return "", nil
	}
	// The request has none of the user's headers, since the origin may serve more than this agent. Links need none.
	response, err := fetch.Default.Transport().RoundTrip(r)
	if err != nil {
		return "", fetch.CallError(p.agent.origin.String(), err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fetch.StatusError(p.agent.origin.String(), response.StatusCode)
	}
	return p.create(fileName(part), download{response.Body, &p.downloadRoom})
}

// download is a reader that fails once it has used up some room.
type download struct {
	io.Reader
	room *int64
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	*d.room -= int64(n)
	if *d.room < 0 {
		return 0, errors.New("the files at URLs have more than 1 GiB together")
	}
	return n, err
}

// create gives a name that is taken a number. It leaves no part of a file behind.
func (p *printer) create(name string, content io.Reader) (string, error) {
	extension := path.Ext(name)
	stem := strings.TrimSuffix(name, extension)
	for n := 2; ; n++ {
		file, err := p.directory.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) && n <= maxNamesakes {
			name = fmt.Sprintf("%s-%d%s", stem, n, extension)
			continue
		} else if err != nil {
			return "", err
		}
		_, err = io.Copy(file, content)
		if err := errors.Join(err, file.Close()); err != nil {
			return "", errors.Join(err, p.directory.Remove(name))
		}
		return filepath.Join(p.directory.Name(), name), nil
	}
}

// fileName returns the last part of the name that the agent gives a file. That is neither hidden, nor can it
// pass for an option, and it has nothing that a shell or a file system treats specially.
func fileName(part answer.Part) string {
	name := part.Filename
	if u, err := url.Parse(string(part.Content[:min(len(part.Content), view.MaxURL)])); name == "" && part.Kind == view.URLPart && err == nil {
		name = u.Path
	}
	name = strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) || strings.ContainsRune("._- ", r) {
			return r
		}
		return '_'
	}, name[strings.LastIndexAny(name, `/\`)+1:])
	if len(name) > maxFileName { // The end has the extension.
		name = strings.ToValidUTF8(name[len(name)-maxFileName:], "")
	}
	name = strings.TrimRight(strings.TrimLeft(name, ".- "), ". ")
	extensions, _ := mime.ExtensionsByType(part.MediaType) // A type that is unknown or malformed has none.
	return cmp.Or(name, "file"+cmp.Or(extensions...))
}
