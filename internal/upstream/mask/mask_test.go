package mask

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const secret = "k3Jd9+Qm2/xVb7Lp0sTz81WcYh4=="

// masked returns a body as it comes out of Response, if it arrives and is read in pieces of a size.
func masked(t *testing.T, status int, text string, size int, secrets ...string) string {
	var pieces []io.Reader
	for piece := range slices.Chunk([]byte(text), size) {
		pieces = append(pieces, bytes.NewReader(piece))
	}
	response := &http.Response{StatusCode: status, Body: io.NopCloser(io.MultiReader(pieces...))}
	testkit.Must(t, Response(response, secrets))
	var out bytes.Buffer
	_, err := io.CopyBuffer(struct{ io.Writer }{&out}, response.Body, make([]byte, size))
	testkit.Must(t, errors.Join(err, response.Body.Close()))
	return out.String()
}

func TestASecretIsMaskedHoweverItIsEscapedOrSplit(t *testing.T) {
	for _, echo := range []string{
		secret, url.QueryEscape(secret), strings.ReplaceAll(secret, "/", `\/`),
		strings.NewReplacer("+", `\u002B`, "=", `\u003d`).Replace(secret), strings.NewReplacer("/", "&#x2F;", "=", "&#61;").Replace(secret),
	} {
		text := "k3 Bearer " + echo + " and " + echo + " k3J"
		for size := 1; size <= len(text); size++ {
			got := masked(t, http.StatusOK, text, size, "Bearer "+secret)
			if strings.Contains(got, "xVb7") || len(got) != len(text) || !strings.HasPrefix(got, "k3 Bearer ") || !strings.HasSuffix(got, " k3J") {
				t.Fatalf("in pieces of %d: %s", size, got)
			}
		}
	}
}

func TestWhatCountsAsASecret(t *testing.T) {
	const signature = "AWS4-HMAC-SHA256 Credential=AKID/20300101/us-east-1/bedrock-agentcore/aws4_request, Signature=0123456789abcdef"
	for _, test := range []struct {
		status             int
		secret, text, want string
	}{
		{200, "test", "a test", "a test"},
		{500, "test", "a test", "a ****"},
		{200, "Bearer test", "a test, Bearer test", "a test, ***********"},
		{200, "Basic " + base64.StdEncoding.EncodeToString([]byte("gateway:open-sesame")), "gateway:open-sesame", "gateway:***********"},
		{403, "Sx9-agents-own-value-77", "Sx9-agents-own-va...", "*****************..."},
		{200, "weather-agent-key-77", "weather-agent", "weather-agent"},
		{200, "Bearer ab/cd+ef/gh+ij==", `ab/cd\u002Bef/gh\u002Bij== ab/cd%2Bef/gh%2Bij%3D%3D`, strings.Repeat("*", 26) + " " + strings.Repeat("*", 24)},
		{500, "abcdefgh/ijklmnop", "abcdefgh&#47;ijklmnop", "********&#47;********"},
		{400, "code:Zk39mTb4Lr0s", `{"code":-32602}`, `{"code":-32602}`},
		{200, "correcthorse staple9999", "correcthorse staple9999", strings.Repeat("*", 23)},
		{403, signature, "InvalidSignatureException", "InvalidSignatureException"},
		{200, signature, "bedrock-agentcore AWS4-HMAC-SHA256 0123456789abcdef", "bedrock-agentcore AWS4-HMAC-SHA256 ****************"},
	} {
		if got := masked(t, test.status, test.text, 64, test.secret); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestNoMessageWaitsForTheNext(t *testing.T) {
	for mediaType, message := range map[string][]byte{"application/grpc": wire.Frame([]byte("k3J")), "text/event-stream": []byte("data: k3J\n\n")} {
		source := io.MultiReader(bytes.NewReader(message), iotest.ErrReader(errors.New("the next message was waited for")))
		response := &http.Response{Header: http.Header{"Content-Type": {mediaType}}, Body: io.NopCloser(source)}
		testkit.Must(t, Response(response, []string{secret}))
		got := make([]byte, 64)
		if n, err := response.Body.Read(got); err != nil || !bytes.Equal(got[:n], message) {
			t.Errorf("%s: got %q, %v", mediaType, got[:n], err)
		}
	}
}

// FuzzBody checks that the size of the pieces makes no difference, and that no secret is left.
func FuzzBody(f *testing.F) {
	f.Add("a "+secret+secret[:20]+" b", uint8(3), true)
	f.Fuzz(func(t *testing.T, text string, size uint8, isError bool) {
		status := map[bool]int{false: http.StatusOK, true: http.StatusForbidden}[isError]
		whole := masked(t, status, text, len(text)+1, secret)
		if split := masked(t, status, text, int(size)+1, secret); split != whole || len(whole) != len(text) || strings.Contains(whole, secret) {
			t.Fatalf("%q became %q, and in pieces %q", text, whole, split)
		}
	})
}

// FuzzMarked checks that the size of the pieces makes no difference.
func FuzzMarked(f *testing.F) {
	for size := range uint8(70) {
		f.Add(`"mark_ABCDEFGHIJKLMNOPQRSTUVWXYZAB" mark_mark_234567"`, size)
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		m, split := Marked{Mark: "mark_"}, ""
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			split += string(m.Piece(piece))
		}
		if whole := m.Text(text); split != whole || len(whole) != len(text) || strings.Contains(whole, "mark_A") {
			t.Fatalf("%q became %q, and in pieces %q", text, whole, split)
		}
	})
}
