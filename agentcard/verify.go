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

	"github.com/caddya2a/caddy-a2a/internal/jwks"
)

const maxSignatures = 64

// ErrUnsigned is the error of [Verify] for a card without signatures.
var ErrUnsigned = errors.New("the card is not signed")

// ErrOnly03Signed is wrapped by the error of [Verify] if only a signature of the card's 0.3
// fields holds, and the card has more. Verify then returns a result too, whose Card may
// be used. The document must not be: anyone could have added the endpoints of 1.0 to it.
var ErrOnly03Signed = errors.New("only a signature of the card's 0.3 fields holds")

// Verified describes a signature that holds.
type Verified struct {
	KeyID     string `json:"kid"`
	Algorithm string `json:"alg"`
	// Payload says which form of the card was signed: "served" (the whole
	// document), "spec" (§8.4.1), "pruned" (that without empty values), "python"
	// (that as Python writes JSON) or "python-0.3" (the same of the 0.3 fields).
	Payload string `json:"payload"`
	// Uncovered names the top-level fields with content that the signature
	// does not vouch for.
	Uncovered []string `json:"uncovered,omitempty"`
	// Card is the document without that content, except for requirements: a
	// card without them would ask less.
	Card []byte `json:"-"`
}

// Verify checks a card's signatures (§8.4.3). For each it asks keys, given the
// signature's jku header, which keys to trust; the header itself proves
// nothing. Of the signatures that hold it reports the one that covers most.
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

type signedForm struct {
	Verified
	payload []byte
	err     error // what Verify returns with this form
}

// signedForms returns the payloads that signers compute, widest first.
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
	return slices.Concat([]signedForm{{Verified{Payload: "served", Card: whole}, whole, nil}}, ofProto, of03), err
}

// protoForms returns the payloads of signers that see the card through the proto,
// without our repairs. There are none if it does not fit the proto.
func protoForms(whole []byte) ([]signedForm, error) {
	card := new(a2apb.AgentCard)
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(whole, card) != nil {
		return nil, nil //nolint:nilerr // no signer of this kind has signed it
	}
	spec := unsignedTree(card)
	specPayload, err := canonicalJSON(spec)
	if err != nil {
		return nil, err
	}
	prunedPayload, err := canonicalJSON(pruned(spec))
	if err != nil {
		return nil, err
	}
	var plain object // with numbers as in spec
	if err := json.Unmarshal(whole, &plain); err != nil {
		return nil, err
	}
	uncovered := uncoveredFields(plain, spec)
	prunedUncovered := withHiddenRequirements(uncovered, card)
	return []signedForm{
		{Verified{Payload: "spec", Uncovered: uncovered, Card: specPayload}, specPayload, nil},
		{Verified{Payload: "pruned", Uncovered: prunedUncovered, Card: specPayload}, prunedPayload, nil},
		{Verified{Payload: "python", Uncovered: prunedUncovered, Card: specPayload}, pythonPayload(spec), nil},
	}, nil
}

// python03Forms returns the payload of the Python SDK 0.3, unless that could not read the card.
func python03Forms(served object) ([]signedForm, error) {
	if served["url"] == nil {
		return nil, nil
	}
	kept, payload := python03(served)
	document, err := json.Marshal(kept)
	uncovered := uncoveredFields(served, kept)
	var partial error
	if uncovered != nil {
		partial = fmt.Errorf("%w, and that does not cover all of %.100q", ErrOnly03Signed, uncovered)
	}
	schemes, requirements, _ := new(reader).security(card03(served).(object)) // which takes its own copy apart
	uncovered = withHiddenRequirements(uncovered, &a2apb.AgentCard{SecuritySchemes: schemes, SecurityRequirements: requirements})
	return []signedForm{{Verified{Payload: "python-0.3", Uncovered: uncovered, Card: document}, payload, partial}}, err
}

// uncoveredFields names the fields of a document that have content which signed lacks.
func uncoveredFields(document, signed object) (names []string) {
	for _, key := range sortedKeys(document) {
		// The proto drops a false that is a default, which loses nothing.
		if !reflect.DeepEqual(prune(document[key], true), prune(signed[key], true)) {
			names = append(names, key)
		}
	}
	return names
}

// withHiddenRequirements adds the requirements to the fields that a pruned payload does
// not cover, if they could have been weakened.
func withHiddenRequirements(uncovered []string, card *a2apb.AgentCard) []string {
	if prunedHidesRequirements(card) && !slices.Contains(uncovered, requirementsField) {
		return append(slices.Clone(uncovered), requirementsField)
	}
	return uncovered
}

const requirementsField = "securityRequirements"

// CoversRequirements reports whether the signature vouches for who may call.
func (v Verified) CoversRequirements() bool { return !slices.Contains(v.Uncovered, requirementsField) }

// prunedHidesRequirements reports whether the requirements could have been
// weakened unseen. The pruned payload lacks every scheme that is asked for
// without scopes, so one can be cut from a requirement, or added as another.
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
