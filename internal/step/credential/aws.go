package credential

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/caddya2a/caddy-a2a/agentauth"
)

// AWS is a source that signs requests with Signature Version 4. Its keys are those that
// the AWS SDK finds by itself.
type AWS struct {
	Region, Service string
	// Profile names one in the shared configuration, or is empty.
	Profile string
}

// Fetch implements [agentauth.Source]. It sets the SDK up anew, so that changed files count.
func (a *AWS) Fetch(ctx context.Context) (*agentauth.Credential, error) {
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(a.Region), config.WithSharedConfigProfile(a.Profile))
	if err != nil {
		return nil, err
	}
	keys, err := loaded.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, fmt.Errorf("the AWS SDK has no keys from the environment, the shared files or a role: %w", withoutProviderText(err))
	}
	signer := v4.NewSigner()
	credential := &agentauth.Credential{
		Apply: func(r *http.Request, body []byte) error { return a.sign(signer, keys, r, body) },
		// The first are parts of a signature, and by the other AgentCore acts as a user.
		Reserved: []string{"X-Amz-", "X-Amzn-Bedrock-AgentCore-Runtime-User-Id"},
		Public:   []string{"X-Amz-Date", "X-Amz-Content-Sha256"},
		// AWS refuses a signature with 403, in a text that quotes the session token.
		RefusedBy: func(status int, header http.Header) bool {
			return status == http.StatusForbidden && header["X-Amzn-Errortype"] != nil
		},
	}
	if keys.CanExpire {
		credential.Expiry = keys.Expires
	}
	return credential, nil
}

// sign covers the host, path, query and body, and the headers that AWS reads. A proxy on
// the way may change others, such as X-Forwarded-For.
func (a *AWS) sign(signer *v4.Signer, keys aws.Credentials, r *http.Request, body []byte) error {
	digest := fmt.Sprintf("%x", sha256.Sum256(body))
	if int64(len(body)) != r.ContentLength { // a stream
		digest = "UNSIGNED-PAYLOAD"
		r.Header.Set("X-Amz-Content-Sha256", digest)
	}
	// The signer rewrites the query, which the agent is to get as it was written.
	covered := r.Clone(r.Context())
	maps.DeleteFunc(covered.Header, func(name string, _ []string) bool {
		return name != "Content-Type" && !strings.HasPrefix(name, "X-Amz")
	})
	if err := signer.SignHTTP(r.Context(), keys, covered, digest, a.Service, a.Region, time.Now()); err != nil {
		return err
	}
	r.Host = covered.Host // it has lost a default port
	maps.Copy(r.Header, covered.Header)
	return nil
}
