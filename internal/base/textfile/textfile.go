// Package textfile reads the small text files that operators write, such as cards and key
// files. It limits their size, and accepts the byte order marks and UTF-16 that some
// editors save.
package textfile

import (
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text as UTF-8. It refuses more than limit bytes.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than %s", path, humanize.IBytes(uint64(limit))) //nolint:gosec // limits are positive
	}
	return Decode(data)
}

// Decode converts text with a byte order mark to UTF-8 without the mark. Text that has no
// mark is returned unchanged.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
