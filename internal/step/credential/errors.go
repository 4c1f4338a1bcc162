package credential

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"regexp"
	"slices"
	"strings"
)

// A provider's text may quote its request, with a secret or a caller's token. So of all
// that a provider says, only its codes go into an error.

// errorCode finds an HTTP status as the cloud SDKs write it, the code of RFC 6749 §5.2 and
// Entra ID's finer one.
var errorCode = regexp.MustCompile(`(?:status code |StatusCode: |cannot fetch token: )(\d{3})\b|"error"\s*:\s*"([a-z_]{1,40})"|\b(AADSTS\d{1,10})\b`)

func codesIn(text string) string {
	var codes []string
	for _, match := range errorCode.FindAllStringSubmatch(text, 3) {
		codes = append(codes, strings.Join(match[1:], ""))
	}
	return cmp.Or(strings.Join(slices.Compact(codes), ", "), "no error code")
}

// awsError is how the AWS SDK gives the name of a refusal, such as AccessDenied.
type awsError interface {
	error
	ErrorCode() string
}

var awsErrorName = regexp.MustCompile(`^[A-Za-z]{1,60}$`)

// withoutProviderText reduces an error of a cloud's SDK, which may hold a response or the
// output of a program, to what cannot be secret.
func withoutProviderText(err error) error {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	} else if file, ok := errors.AsType[*fs.PathError](err); ok {
		return file
	} else if errors.Is(err, context.DeadlineExceeded) {
		return context.DeadlineExceeded
	} else if refusal, ok := errors.AsType[awsError](err); ok && awsErrorName.MatchString(refusal.ErrorCode()) {
		return errors.New("the provider answered " + refusal.ErrorCode())
	}
	return errors.New("its source failed (" + codesIn(err.Error()) + ")")
}
