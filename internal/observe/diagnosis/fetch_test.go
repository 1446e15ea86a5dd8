package diagnosis

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestARoutersRefusalComesWithItsRemedy(t *testing.T) {
	for _, test := range []struct {
		code       int
		body, want string
	}{
		{http.StatusUnauthorized, `{"error":{"message":"send a header"}}`, "with --admin-key or BATON_ADMIN_KEY"},
		// No key of the caller's would help with these.
		{http.StatusForbidden, `{"error":{"message":"add it to --allowed-hosts"}}`, "403 Forbidden: add it to --allowed-hosts"},
		{http.StatusForbidden, `{"error":{"message":"\u001b[2J"}}`, "403 Forbidden: \uFFFD[2J"},
		{http.StatusBadGateway, "<html>", "is a router running at --url?"},
	} {
		router := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.code)
			_, _ = io.WriteString(w, test.body)
		}))
		if _, err := AskRouter(t.Context(), router.URL, ""); err == nil || !strings.HasSuffix(err.Error(), test.want) {
			t.Errorf("%d %s: got %v, want it to end in %q", test.code, test.body, err, test.want)
		}
		router.Close()
	}
}

func TestARouterWithTLSIsNotTakenForAMissingOne(t *testing.T) {
	router := httptest.NewTLSServer(http.NotFoundHandler())
	defer router.Close()
	for address, want := range map[string]string{router.URL: "SSL_CERT_FILE", router.Listener.Addr().String(): "start --url with https://"} {
		if _, err := AskRouter(t.Context(), address, ""); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%s: got %v, want it to end in %q", address, err, want)
		}
	}
}
