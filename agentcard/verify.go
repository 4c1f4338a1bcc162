package agentcard

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-jose/go-jose/v4"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/caddya2a/caddy-a2a/internal/base/jwks"
)

const maxSignatures = 64

// ErrUnsigned is the error of [Verify] for a card without signatures.
var ErrUnsigned = errors.New("the card is not signed")

// ErrOnly03Signed is wrapped by the error of [Verify] if the only valid signature covers
// just the card's 0.3 fields, and the card has other content too. Verify then also
// returns a result, whose Card is safe to use. The original document is not, as anyone
// could have added 1.0 endpoints to it.
var ErrOnly03Signed = errors.New("only a signature of the card's 0.3 fields holds")

// Verified describes a valid signature.
type Verified struct {
	KeyID     string `json:"kid"`
	Algorithm string `json:"alg"`
	// Payload says which form of the card was signed: "served" (the whole document),
	// "spec" (§8.4.1), "pruned" (the spec form without empty values), "python" (the pruned
	// form as Python writes JSON) or "python-0.3" (the 0.3 fields, pruned and written in
	// that way).
	Payload string `json:"payload"`
	// Uncovered names the top-level fields with content that the signature
	// does not vouch for.
	Uncovered []string `json:"uncovered,omitempty"`
	// Card is the document without the uncovered content. Security requirements stay even
	// if they are uncovered, because a card without them would ask less of callers.
	Card []byte `json:"-"`
}

// Verify checks a card's signatures (§8.4.3). For each signature it calls keys with the
// jku header to learn which keys to trust; the header itself proves nothing. If several
// signatures are valid, it reports the one that covers most of the card.
func Verify(data []byte, keys func(jku string) ([]jose.JSONWebKey, error)) (Verified, error) {
	served, err := parseDocument(data)
	if err != nil {
		return Verified{}, err
	}
	signatures := asList(served["signatures"])
	delete(served, "signatures")
	switch {
	case len(signatures) == 0:
		return Verified{}, ErrUnsigned
	case len(signatures) > maxSignatures:
		return Verified{}, fmt.Errorf("the card has more than %d signatures", maxSignatures)
	}
	forms, err := signedForms(served)
	if err != nil {
		return Verified{}, err
	}

	var faults []error
	for _, form := range forms {
		for _, signature := range signatures {
			header, err := verifySignature(signature, form.payload, keys)
			if err == nil {
				form.KeyID, form.Algorithm = header.KeyID, header.Algorithm
				return form.Verified, form.err
			}
			if !slices.ContainsFunc(faults, func(e error) bool { return e.Error() == err.Error() }) {
				faults = append(faults, err)
			}
		}
	}
	return Verified{}, fmt.Errorf("no signature holds: %w", errors.Join(faults...))
}

// signedForm is one payload that a signer may have signed, with the result to report if a
// signature of that payload is valid.
type signedForm struct {
	Verified
	payload []byte
	err     error // what Verify returns with this form
}

// signedForms returns the payloads that known signers compute for a card, starting with
// the one that covers most of it.
func signedForms(served object) ([]signedForm, error) {
	whole, err := canonicalJSON(served)
	if err != nil {
		return nil, err
	}
	ofProto, err := protoForms(whole)
	if err != nil {
		return nil, err
	}
	of03, err := python03Forms(served)
	return slices.Concat([]signedForm{{Verified: Verified{Payload: "served", Card: whole}, payload: whole}}, ofProto, of03), err
}

// protoForms returns the payloads of signers that parse the card into its protobuf
// message, without the repairs of [Read]. It returns none if the card does not parse.
func protoForms(whole []byte) ([]signedForm, error) {
	card := new(a2apb.AgentCard)
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(whole, card) != nil {
		return nil, nil //nolint:nilerr // no signer of this kind has signed it
	}
	spec := unsignedValues(card)
	specPayload, err := canonicalJSON(spec)
	if err != nil {
		return nil, err
	}
	prunedPayload, err := canonicalJSON(pruned(spec))
	if err != nil {
		return nil, err
	}
	var plain object // with float64 numbers, like spec
	if err := json.Unmarshal(whole, &plain); err != nil {
		return nil, err
	}
	uncovered := uncoveredFields(plain, spec)
	prunedUncovered := withHiddenRequirements(uncovered, card)
	return []signedForm{
		{Verified: Verified{Payload: "spec", Uncovered: uncovered, Card: specPayload}, payload: specPayload},
		{Verified: Verified{Payload: "pruned", Uncovered: prunedUncovered, Card: specPayload}, payload: prunedPayload},
		{Verified: Verified{Payload: "python", Uncovered: prunedUncovered, Card: specPayload}, payload: pythonPayload(spec)},
	}, nil
}

// python03Forms returns the payload of the Python SDK 0.3. It returns none for a card
// without "url", which that SDK cannot read.
func python03Forms(served object) ([]signedForm, error) {
	if served["url"] == nil {
		return nil, nil
	}
	kept, payload := python03(served)
	document, err := json.Marshal(kept)
	uncovered := uncoveredFields(served, kept)
	var partialErr error
	if uncovered != nil {
		partialErr = fmt.Errorf("%w, and that does not cover all of %.100q", ErrOnly03Signed, uncovered)
	}
	// security removes the fields that it reads, so it is given a fresh copy.
	schemes, requirements, _ := new(reader).security(card03(served).(object))
	uncovered = withHiddenRequirements(uncovered, &a2apb.AgentCard{SecuritySchemes: schemes, SecurityRequirements: requirements})
	return []signedForm{{Verified: Verified{Payload: "python-0.3", Uncovered: uncovered, Card: document}, payload: payload, err: partialErr}}, err
}

// uncoveredFields names the top-level fields of document whose content differs from that
// in signed. Empty values are ignored.
func uncoveredFields(document, signed object) (names []string) {
	for _, key := range sortedKeys(document) {
		// The proto drops a false that is a default, which loses nothing.
		if !reflect.DeepEqual(prune(document[key], true), prune(signed[key], true)) {
			names = append(names, key)
		}
	}
	return names
}

// withHiddenRequirements adds securityRequirements to the uncovered fields of a pruned
// payload, if someone could have weakened them without breaking the signature.
func withHiddenRequirements(uncovered []string, card *a2apb.AgentCard) []string {
	if prunedHidesRequirements(card) && !slices.Contains(uncovered, requirementsField) {
		return append(slices.Clone(uncovered), requirementsField)
	}
	return uncovered
}

const requirementsField = "securityRequirements"

// CoversRequirements reports whether the signature vouches for who may call.
func (v Verified) CoversRequirements() bool { return !slices.Contains(v.Uncovered, requirementsField) }

// prunedHidesRequirements reports whether the requirements could have been weakened
// without changing the pruned payload. Pruning drops every scheme that is required
// without scopes, so such a scheme can be cut from a requirement, or added as an
// alternative requirement.
func prunedHidesRequirements(card *a2apb.AgentCard) bool {
	scoped := map[bool]bool{}
	for _, requirement := range card.GetSecurityRequirements() {
		for _, scopes := range requirement.GetSchemes() {
			scoped[len(scopes.GetList()) > 0] = true
		}
	}
	return len(card.GetSecuritySchemes()) > 1 || len(scoped) > 1
}

func verifySignature(signature any, payload []byte, keys func(string) ([]jose.JSONWebKey, error)) (jose.Header, error) {
	entry, _ := signature.(object)
	protected, _ := entry["protected"].(string)
	value, _ := entry["signature"].(string)
	jws, err := jose.ParseDetached(protected+".."+value, payload, jwks.Algorithms)
	if err != nil {
		return jose.Header{}, fmt.Errorf("a signature is malformed: %w", err)
	}
	header := jws.Signatures[0].Protected
	jku, _ := header.ExtraHeaders["jku"].(string)
	trusted, err := keys(jku)
	if err != nil {
		return header, err
	}
	candidates := slices.DeleteFunc(slices.Clone(trusted), func(key jose.JSONWebKey) bool { return !jwks.Fits(key, header) })
	if len(candidates) == 0 {
		return header, fmt.Errorf("no trusted %s key has the id %q", header.Algorithm, header.KeyID)
	}
	for _, key := range candidates {
		if _, err := jws.Verify(key); err == nil {
			header.KeyID = key.KeyID
			return header, nil
		}
	}
	return header, fmt.Errorf("the signature of key %q does not match the card", header.KeyID)
}
