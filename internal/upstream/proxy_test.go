package upstream

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
)

func TestASecondAttemptGetsTheRequestAsItWas(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/rpc?a=b", nil)
	r.Header = http.Header{"X-Two": {"one", "two"}, "X-Forwarded-For": nil}
	want, attempts := r.Header.Clone(), 0
	p := Proxy{Next: func(_ http.ResponseWriter, r *http.Request) error {
		if r.Method != http.MethodPost || r.URL.String() != "/rpc?a=b" || !reflect.DeepEqual(r.Header, want) {
			t.Errorf("attempt %d got %s %s with %v", attempts, r.Method, r.URL, r.Header)
		}
		r.Method, r.URL.Path, r.Header["X-Two"][0], r.Header["X-Added"] = http.MethodPut, "/rewritten", "replaced", []string{"a"}
		attempts++
		if attempts < 3 {
			return ErrNoDescriptor
		}
		return nil
	}}
	if err := p.send(new(response), r, nil, nil); err != nil || attempts != 3 {
		t.Errorf("got %v after %d attempts", err, attempts)
	}
}
