package push

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file signs a notification, and posts it.

const (
	dialTimeout = 10 * time.Second
	// signatureLifetime is how long a signature is valid. Each try has a new one.
	signatureLifetime = 5 * time.Minute
	// maxAnswer limits the header of an endpoint's answer, and what is read of its body.
	maxAnswer = 32 << 10
)

// sender uses its transports without an [http.Client], so it follows no redirect.
type sender struct {
	*Config
	direct, proxied *http.Transport
}

func newSender(config *Config) *sender {
	base := &http.Transport{
		ForceAttemptHTTP2: true, DisableCompression: true, MaxResponseHeaderBytes: maxAnswer, TLSHandshakeTimeout: dialTimeout,
		MaxIdleConns: 4 * maxWidth, MaxIdleConnsPerHost: maxWidth, IdleConnTimeout: time.Minute,
	}
	s := &sender{Config: config, direct: base.Clone(), proxied: base.Clone()}
	s.direct.DialContext = s.dial
	s.proxied.Proxy, s.proxied.DialContext = config.Proxy, (&net.Dialer{Timeout: dialTimeout}).DialContext
	return s
}

func (s *sender) closeIdleConnections() {
	s.direct.CloseIdleConnections()
	s.proxied.CloseIdleConnections()
}

// dial checks the very address that it connects to, so a name cannot lead elsewhere after a check.
func (s *sender) dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		address, err := netip.ParseAddrPort(resolved)
		switch {
		case err != nil:
			return err
		case s.IsAdmin(address):
			return errors.New("Caddy's admin API is at this address") //nolint:staticcheck // a name
		case s.Guard == nil:
			return nil
		}
		return s.Guard.CheckDial(hostPort, address.Addr())
	}}
	return dialer.DialContext(ctx, network, hostPort)
}

// statusError is an endpoint's answer that is no success.
type statusError struct {
	status     int
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("the endpoint answered %d %s", e.status, http.StatusText(e.status))
	if e.status < http.StatusBadRequest {
		text += ", and redirects are not followed"
	}
	return text
}

// rejectsBody reports whether the endpoint has found fault with this notification, and might take another.
func (e *statusError) rejectsBody() bool {
	return slices.Contains([]int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, e.status)
}

// send makes one try. Its error has no more of the URL than the host.
func (s *sender) send(ctx context.Context, hook *Hook, id string, version protocol.Version, body []byte) error {
	request, err := s.newRequest(ctx, hook, id, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", version.Traits().NotificationType)
	transport := s.direct
	if proxy, err := s.Proxy(request); err != nil {
		return errors.New("the environment names a proxy with a malformed URL")
	} else if proxy != nil {
		transport = s.proxied
	}
	// The config may have changed since the client set the URL. A proxy resolves the name itself, so
	// this is as near to its dial as the gateway gets.
	if s.Guard != nil {
		if err := s.Guard.CheckURL(ctx, hook.URL, transport == s.proxied); err != nil {
			return err
		}
	}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		return fmt.Errorf("the endpoint has not answered within %s", s.Timing.Timeout)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswer) // which lets the connection serve again
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusMultipleChoices {
		return &statusError{response.StatusCode, wire.RetryAfter(response.Header)}
	}
	return nil
}

func (s *sender) newRequest(ctx context.Context, hook *Hook, id string, body []byte) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, hook.URL, bytes.NewReader(body))
	if malformed, ok := errors.AsType[*url.Error](err); ok {
		return nil, malformed.Err
	} else if err != nil {
		return nil, err
	}
	signature, err := s.sign(hook, id, body)
	if err != nil {
		return nil, fmt.Errorf("it cannot be signed: %w", err)
	}
	h := request.Header
	h.Set("User-Agent", "caddy-a2a")
	h.Set("X-A2A-Signature", signature)
	h.Set("Idempotency-Key", `"`+id+`"`) // which also lets net/http try again if an idle connection has been closed
	if hook.Token != "" {                // SDKs differ in the name.
		h.Set("X-A2A-Notification-Token", hook.Token)
		h.Set("A2A-Notification-Token", hook.Token)
	}
	scheme := hook.Scheme
	for _, usual := range [...]string{"Bearer", "Basic"} { // Many endpoints know only this spelling.
		if strings.EqualFold(scheme, usual) {
			scheme = usual
		}
	}
	switch user := request.URL.User; {
	case hook.Credentials != "" && scheme != "":
		h.Set("Authorization", scheme+" "+hook.Credentials)
	case scheme == "Bearer":
		h.Set("Authorization", scheme+" "+signature)
	case user != nil:
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	return request, nil
}

// signedClaims are those of a notification's signature.
type signedClaims struct {
	Issuer   string `json:"iss"`
	Audience string `json:"aud"`
	IssuedAt int64  `json:"iat"`
	Expiry   int64  `json:"exp"`
	ID       string `json:"jti"`
	TaskID   string `json:"taskId,omitempty"`
	BodyHash string `json:"request_body_sha256"`
}

func (s *sender) sign(hook *Hook, id string, body []byte) (string, error) {
	now, hash := time.Now(), sha256.Sum256(body)
	keys := s.Keys.Current(now)
	if len(keys.Signing) == 0 {
		return "", errors.New("every signing key has expired")
	}
	key, expiry := keys.SignerUntil(now.Add(signatureLifetime))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, new(jose.SignerOptions).WithType(issuer.NotificationTokenType))
	if err != nil {
		return "", err
	}
	claims, err := json.Marshal(signedClaims{s.Issuer, hook.URL, now.Unix(), expiry.Unix(), id, hook.TaskID, hex.EncodeToString(hash[:])})
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(claims)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}
