package jwks

import "testing"

// FuzzParse checks that a key set yields only valid public keys.
func FuzzParse(f *testing.F) {
	const key = `"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"` // RFC 8037 §A.2
	for _, seed := range []string{key, key + `,"use":"jwt-svid","kid":"a"`, key + `,"key_ops":["verify"],"issuer":"a"`, `"kty":"oct","k":"AAAA"`, `"kty":"RSA","n":"AQAB","e":"AQAB"`} {
		f.Add([]byte(`{"keys":[{` + seed + `}]}`))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		for _, parse := range []func([]byte) ([]Key, error){Parse, ParseSPIFFE} {
			keys, _ := parse(document)
			for _, key := range keys {
				if !key.IsPublic() || !key.Valid() {
					t.Fatalf("got the key %+v", key)
				}
			}
		}
	})
}
